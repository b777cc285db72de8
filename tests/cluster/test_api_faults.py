"""A run through an API server that fails in every usual way ends as a calm run does."""

import json
import sys

import yaml

from tests.cluster.faulty_proxy import FaultyProxy
from tests.support import ROOT, STAGED

CHOSEN = "tiny or (ddp_tp and test_training_parity)"
CASES = ("--nodes=2", "--name=same", f"--checks={STAGED / 'tiny.py'}", "-k", CHOSEN)
# As in a run with more pods than there are streams: every log is read in turns.
NO_STREAMS = """
import threading
from meshproof.cli import main
from meshproof.launchers.kubernetes import logs
logs._STREAMS = threading.Semaphore(0)
main()
"""


def outcome(ran):
    results = ran.results
    cases = [(case["id"], case["status"], case["error"]) for case in results["cases"]]
    nodes = sorted((node["name"], node["verdict"]) for node in results["nodes"])
    return ran.code, results["reason"], results["problems"], cases, nodes, len(results["ranks"])


def issue_token(namespace, path):
    token = namespace.kubectl("create", "token", "meshproof").strip()
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    path.write_text(json.dumps(answer | {"status": {"token": token}}))
    return token


def test_a_run_survives_every_fault_and_loses_no_line(runs, node_names, tmp_path):
    namespace, pinned = runs.namespace, [f"--node={name}" for name in node_names[:2]]
    calm = runs.run(
        *CASES, *pinned, command=[sys.executable, "-c", NO_STREAMS], env={"PYTHONPATH": str(ROOT)}
    )
    assert calm.code == 0, calm.output
    namespace.assert_nothing_left()

    config, credential = yaml.safe_load(namespace.kubeconfig.read_text()), tmp_path / "credential"
    first_token = issue_token(namespace, credential)
    with FaultyProxy(config["clusters"][0]["cluster"]) as proxy:
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{proxy.port}"}
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "cat"}
        config["users"][0]["user"] = {"exec": plugin | {"args": [str(credential)]}}
        (tmp_path / "proxied").write_text(yaml.safe_dump(config))
        running = runs.start(*CASES, *pinned, env={"KUBECONFIG": str(tmp_path / "proxied")})

        running.wait_for_log("Setup", node=1)
        assert len(namespace.get("jobs")) == 1
        second_token = issue_token(namespace, credential)
        proxy.expired_tokens.add(first_token)
        proxy.restart(seconds=5)
        stormy = running.finish()

    assert outcome(stormy) == outcome(calm), stormy.output
    assert set(proxy.staged) == {
        *("401", "403", "410", "410 in the stream", "429", "500", "503", "restart"),
        *("answer lost", "log cut", "log ends in mid-line"),
    }
    for ran in (calm, stormy):
        for node in (0, 1):
            lines = (ran.out / f"logs/node-{node}.log").read_text().splitlines()
            numbers = [int(line.split()[3]) for line in lines if line.startswith("@mp")]
            assert numbers == list(range(len(numbers)))
    written = [file.read_text() for file in stormy.out.rglob("*") if file.is_file()]
    for token in (first_token, second_token):
        assert token not in "".join([stormy.output, *written])
    namespace.assert_nothing_left()
