"""`--push-metrics`, on a real Pushgateway. A stand-in plays the proxies that may be before one."""

import base64
import contextlib
import io
import json
import socket
import threading
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
from rich.console import Console

from meshproof.config import pushgateway
from meshproof.core.drift import Drift
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.measurements import MATMUL
from meshproof.core.results import Node, NodeVerdict, Rank
from meshproof.launchers.command import run_again
from meshproof.launchers.local import LocalPool
from meshproof.launchers.registry import LAUNCHERS
from meshproof.reports.metrics import NODE_TESTED, RUN_VERDICT
from meshproof.reports.terminal import Terminal
from meshproof.run.metrics_push import push_metrics
from tests.prometheus import RULES, samples, serving, verdicts
from tests.settings import load
from tests.stored.observe import RELEASE, invoke
from tests.support import eventually
from tests.synthetic import as_fleet, faulty, healthy

PASSWORD = "made/up#word"
LOGIN = "me:made%2Fup%23word@"
MONTH_AGO = datetime.now(timezone.utc).replace(microsecond=0) - timedelta(days=30)
SPEED = "meshproof_device_matmul_throughput_flops_per_second"


def on_day(day):
    return (MONTH_AGO + timedelta(days=day)).isoformat()


def night(day, **nodes):
    """Each node has a verdict, or with it the day on which an earlier run gave that."""
    given = {n: (v, day) if isinstance(v, str) else v for n, v in nodes.items()}
    listed = tuple(
        Node(name, NodeVerdict(verdict), run="any", tested=on_day(when) * (verdict != "untested"))
        for name, (verdict, when) in given.items()
    )
    ranks = tuple(
        Rank(number, name, "cuda:0", facts={"serial": f"{name}{when}"}, figures={MATMUL: 600})
        for number, (name, (_, when)) in enumerate(given.items())
    )
    return replace(as_fleet(healthy(1, 1)), started=on_day(day), nodes=listed, ranks=ranks)


def push(results, url):
    said = io.StringIO()
    push_metrics(results, url, Terminal(Console(file=said, soft_wrap=True)))
    return said.getvalue()


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Prometheus takes five seconds to find a target, so it starts before the first test."""
    folder = tmp_path_factory.mktemp("prometheus")
    flags = ("--persistence.file=", "--web.enable-admin-api")
    with serving("prometheus-pushgateway", folder, *flags) as gateway:
        target = {"targets": [gateway.removeprefix("http://")]}
        config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [str(RULES / "alerts.yaml")],
            "scrape_configs": [{"job_name": "x", "honor_labels": True, "static_configs": [target]}],
        }
        (folder / "config").write_text(json.dumps(config))
        flags = (f"--config.file={folder / 'config'}", f"--storage.tsdb.path={folder / 'data'}")
        with serving("prometheus", folder, *flags) as prometheus:
            yield gateway, prometheus


@pytest.fixture
def gateway(servers):
    requests.put(f"{servers[0]}/api/v1/admin/wipe").raise_for_status()
    return servers[0]


def after(gateway, *runs, path=""):
    for results in runs:
        assert "were pushed" in push(results, gateway + path)
    return requests.get(f"{gateway}/metrics").text


def test_a_night_replaces_its_own_nodes_whole_and_leaves_the_others(gateway):
    held = after(gateway, night(1, a="failed", b="failed"), night(2, a="qualified"))
    assert verdicts(held) == ["a qualified", "b failed"]
    assert samples(held, SPEED, "serial").keys() == {"a2", "b1"}


@pytest.mark.parametrize(
    ("first", "then", "holds", "day"),
    [
        (night(1, a="failed"), night(2, a="untested"), "failed", 1),
        (night(1, a="qualified"), night(2, a="untested"), "qualified", 1),
        (night(1, a="untested"), night(2, a="qualified"), "qualified", 2),
        (night(1, a="failed"), replace(night(2, a="suspect"), of_fleet=False), "failed", 1),
        (night(2, a="failed"), night(1, a="qualified"), "failed", 2),
        (night(2, a="qualified"), night(1, a="failed"), "qualified", 2),
        (night(2, a="failed"), night(3, a=("qualified", 1)), "failed", 2),
        (night(2, a="qualified"), night(3, a=("failed", 1)), "failed", 1),
        (night(1, b="qualified"), night(3, a=("qualified", 2)), "qualified", 2),
    ],
    ids=[
        *("busy after a failure", "busy after a pass", "its first test"),
        *("in a run that fails as a whole", "an old pass"),
        *("an old failure", "a carried pass", "a failure that stands", "the gateway forgot"),
    ],
)
def test_which_verdict_the_gateway_keeps(gateway, first, then, holds, day):
    held = after(gateway, first, then)
    assert verdicts(held)[0] == f"a {holds}"
    assert samples(held, NODE_TESTED, "node")["a"] == MONTH_AGO.timestamp() + day * 86400


def test_a_pass_that_the_gateway_has_is_not_sent_again(gateway):
    first = after(gateway, night(1, a="qualified", b="qualified"))
    then = after(gateway, night(2, a=("qualified", 1), b="qualified"))
    before, now = (samples(held, "push_time_seconds", "node") for held in (first, then))
    assert (now["a"] == before["a"], now["b"] > before["b"]) == (True, True)


def test_a_node_that_left_the_cluster_leaves_the_gateway(gateway):
    later = replace(night(2, a="qualified"), left=("b", "never pushed"))
    assert verdicts(after(gateway, night(1, a="qualified", b="failed"), later)) == ["a qualified"]


def test_a_selftest_changes_no_node_and_no_other_commands_verdict(gateway):
    selftest = replace(faulty(night(2, a="failed")), selftest=True)
    held = after(gateway, night(1, a="qualified"), selftest)
    assert verdicts(held) == ["a qualified"]
    assert samples(held, RUN_VERDICT, "command", "verdict")["qualify pass"] == 1


def test_clusters_that_share_a_gateway_keep_apart(gateway):
    after(gateway, night(2, a="failed"), path="/metrics/job/meshproof/cluster/east")
    held = after(gateway, night(1, a="qualified"), path="/metrics/job/meshproof/cluster/west")
    found = samples(held, "meshproof_node_verdict", "cluster", "verdict")
    assert {name for name in found if found[name]} == {"east failed", "west qualified"}


def test_any_name_makes_a_group_of_its_own(gateway):
    names = ["a/b", "a b", "a+b", "é?#%2F", 'a"\\']
    held = after(gateway, night(1, **dict.fromkeys(names, "failed")))
    assert verdicts(held) == sorted(f"{name} failed" for name in names)


@contextlib.contextmanager
def proxy(statuses):
    """A stand-in that answers each method with its status, and repeats the request's headers."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append((self.command, self.path, self.headers["Authorization"]))
            self.send_response(statuses[self.command])
            self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(bytes(self.headers))

        do_GET = do_PUT = answer

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


@pytest.mark.parametrize("status", [200, 403])
def test_a_gateway_that_cannot_be_read_gets_only_verdicts_and_the_bad_first(status):
    with proxy({"GET": status, "PUT": 200}) as (address, seen):
        results = night(1, a="qualified", b="untested", c="failed")
        said = push(results, f"http://{LOGIN}{address}/behind/")
    assert said == f"the metrics were pushed to http://{address}/behind\n"
    groups = [path.removeprefix("/behind/metrics/job/meshproof/") for _, path, _ in seen[1:]]
    assert groups == ["node/c", "node/a", "command/qualify"]
    login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    assert {header for *_, header in seen} == {f"Basic {login}"}


@pytest.mark.parametrize("status", [302, 401, 500])
def test_a_push_that_is_not_accepted_warns_without_the_password(status):
    with proxy({"GET": 200, "PUT": status}) as (address, _):
        said = push(night(1, a="failed"), f"http://{LOGIN}{address}")
    assert said.startswith(f"warning: the push of the metrics to http://{address} failed")
    assert f"answered {status}" in said
    assert "made" not in said
    assert "Basic" not in said


def test_a_gateway_that_is_down_is_a_warning():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        said = push(night(1, a="failed"), f"http://{LOGIN}127.0.0.1:{unheard.getsockname()[1]}")
    assert "failed: Connection refused. The verdict stands." in said
    assert "made" not in said


@pytest.mark.parametrize(
    ("url", "address", "labels"),
    [
        (" HTTPS://gateway.example/ ", "https://gateway.example", {"job": "meshproof"}),
        ("http://[::1]:9091/metrics", "http://[::1]:9091", {"job": "meshproof"}),
        ("http://a:b@c@host/push/metrics/job/j/dc/x/", "http://host/push", {"job": "j", "dc": "x"}),
    ],
)
def test_a_url_is_taken_as_users_paste_it(url, address, labels):
    parsed = pushgateway.parse(url)
    assert (parsed.address, parsed.labels) == (address, labels)


@pytest.mark.parametrize(
    "url",
    [
        *("", "me:made-up@host:9091", "ftp://me:made-up@host", "http://me:made-up@", "http://"),
        *("http://me:made-up", "http://me:12/made-up@host", "http://me:made#up@host"),
        *("http://host?token=made-up", "http://host:99999", "http://[made-up]", "http://a b"),
        *("http://host/metrics/job", "http://host/metrics/job/j/dc", "http://a..b"),
        "http://host/metrics/job/j/node/n",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match=r"^--push-metrics: ") as refusal:
        load({"push_metrics": url})
    assert "made" not in str(refusal.value)


@pytest.mark.parametrize("on", ["k8s", "slurm"])
def test_the_url_reaches_no_manifest_and_no_command(on):
    url = f"http://{LOGIN}127.0.0.1:9091"
    rendered = invoke("render", f"--on={on}", "--image=x", "--device=cpu", f"--push-metrics={url}")
    assert rendered.exit_code == 0, rendered.exception
    again = " ".join(run_again(load({"on": on, "push_metrics": url}), of_fleet=True))
    assert "9091" not in rendered.stdout + again


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize(("command", "code"), [("run", 3), ("qualify", 3), ("report", 0)])
def test_each_command_pushes_and_keeps_its_exit_code(command, code, status, tmp_path, monkeypatch):
    def fail(*_):
        raise LaunchError("no node can start")

    monkeypatch.setattr(LAUNCHERS["local"], "launch", fail)
    monkeypatch.setattr(LocalPool, "discover", fail)
    given = [RELEASE / "qualify"] if command == "report" else ["--device=cpu", "--on=local"]
    with proxy({"GET": 200, "PUT": status}) as (address, seen):
        flags = (f"--out={tmp_path}", f"--push-metrics=http://{LOGIN}{address}")
        ran = invoke(command, *given, *flags)
    assert (ran.exit_code, seen[-1][0]) == (code, "PUT")
    assert ("warning: the push" in ran.output) is (status == 500)
    written = [file.read_text() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any("made%2F" in text or PASSWORD in text for text in (ran.output, *written))


def test_prometheus_scrapes_the_gateway_and_raises_the_alerts(gateway, servers):
    drift = Drift("slow", 0, "GPU 0", "", MATMUL, 0.07, 645, 600, on_day(1))
    last = night(30, good="qualified", bad="failed", slow="qualified", busy="untested")
    after(gateway, night(20, old="qualified"), replace(last, drifts=(drift,)))
    expected = {
        *("bad failed its test", "busy has not been tested for a week"),
        "old has not been tested for a week",
        "slow, device 0 (slow30) has lost 7% of its matmul_throughput",
    }

    def raised():
        answer = requests.get(f"{servers[1]}/api/v1/alerts")  # 503 until it is ready
        alerts = answer.json()["data"]["alerts"] if answer.ok else ()
        return {alert["annotations"]["summary"] for alert in alerts}

    eventually(lambda: raised() == expected, "the alerts", 60)
    asked = requests.get(f"{servers[1]}/api/v1/query", {"query": SPEED + '{serial="good30"}'})
    (found,) = asked.json()["data"]["result"]
    assert (found["metric"]["node"], float(found["value"][1])) == ("good", 600e12)
