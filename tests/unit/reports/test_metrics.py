import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshproof.core.drift import Drift
from meshproof.core.measurements import MATMUL, METRICS, RDMA_RATE
from meshproof.core.records import RankStatus
from meshproof.core.results import EarlierVerdict, Node, NodeVerdict
from meshproof.reports.metrics import NODE_TESTED, RUN_VERDICT, label, render
from meshproof.store import loading
from tests.prometheus import RULES, promtool, samples, verdicts
from tests.stored.observe import RELEASE
from tests.streams import aggregate_streams, on_ranks, whole_run
from tests.support import ROOT
from tests.synthetic import as_fleet, faulty, healthy

RUN = healthy(3, 2)
STARTED, DAY = 1798185600, 86400
DAY_BEFORE, WEEK_BEFORE = "2026-12-24T08:00:00+00:00", "2026-12-18T08:00:00+00:00"
DRIFT = Drift("gpu-001", 1, "GPU 1", "", MATMUL, 0.07, 680, 632, WEEK_BEFORE)
HOSTILE = 'a"} 1\nmeshproof_node_verdict{node="b\\\udc80\x00' + "x" * 5000


def with_rank(results, number, **changes):
    ranks = (replace(rank, **changes) if rank.rank == number else rank for rank in results.ranks)
    return replace(results, ranks=tuple(ranks))


def named(name):
    results = with_rank(healthy(1, 1), 0, node=name, facts={"serial": name})
    return replace(results, nodes=(Node(name, NodeVerdict.QUALIFIED),))


def stored(run):
    return loading.read([str(RELEASE / run)])


def test_each_node_has_the_one_verdict_that_holds():
    text = render(as_fleet(faulty(RUN)))
    assert verdicts(text) == ["gpu-000 failed", "gpu-001 suspect", "gpu-002 suspect"]
    assert len(samples(text, "meshproof_node_verdict", "node", "verdict")) == 3 * len(NodeVerdict)
    assert samples(text, RUN_VERDICT, "command", "verdict")["qualify fail"] == 1


def test_a_nodes_warnings_and_quarantine_show():
    nodes = (RUN.nodes[0], replace(RUN.nodes[1], warnings=("hot", "worn"), quarantined=True))
    text = render(replace(RUN, nodes=nodes))
    assert samples(text, "meshproof_node_warnings", "node") == {"gpu-000": 0, "gpu-001": 2}
    assert samples(text, "meshproof_node_quarantined", "node") == {"gpu-000": 0, "gpu-001": 1}


def test_figures_are_in_base_units_and_name_their_device():
    facts, figures = {"serial": "1654", "gpu_index": "5"}, {MATMUL: 680.5, RDMA_RATE: 3200}
    results = with_rank(faulty(RUN), 3, facts=facts, figures=figures)
    results = replace(results, nodes=tuple(Node(n.name, NodeVerdict.FAILED) for n in RUN.nodes))
    text = render(replace(results, drifts=(DRIFT,)))

    def of(name):
        return samples(text, f"meshproof_device_{name}", "node", "device", "serial")

    assert of("matmul_throughput_flops_per_second")["gpu-001 5 1654"] == 680.5e12
    assert of("rdma_rate_bytes_per_second")["gpu-001 5 1654"] == 400e9
    assert of("blamed") == {"gpu-001 5 1654": 1}
    assert of("drift_ratio") == {"gpu-001 5 1654": 0.07}


def test_a_device_that_only_saw_wrong_values_first_is_not_blamed():
    results = aggregate_streams(whole_run({"a::b": on_ranks([1], RankStatus.FAILED, position=1)}))
    assert results.suspects[0].ranks == (1,)
    assert "blamed" not in render(results)


def test_a_drift_shows_although_its_device_did_not_run():
    text = render(replace(RUN, ranks=(), drifts=(DRIFT,)))
    assert samples(text, "meshproof_device_drift_ratio", "node", "device") == {"gpu-001 1": 0.07}


@pytest.mark.parametrize(
    ("verdict", "tested", "earlier", "time"),
    [
        ("qualified", RUN.started, [WEEK_BEFORE], STARTED),
        ("qualified", WEEK_BEFORE, [], STARTED - 7 * DAY),
        ("failed", DAY_BEFORE, [WEEK_BEFORE, DAY_BEFORE], STARTED - DAY),
        ("untested", "", [WEEK_BEFORE, ""], STARTED - 7 * DAY),
        ("untested", "", [""], 0),
    ],
    ids=["tested now", "carried pass", "carried failure", "outdated pass", "never tested"],
)
def test_a_nodes_time_is_that_of_its_last_real_test(verdict, tested, earlier, time):
    history = tuple(EarlierVerdict("old", NodeVerdict.QUALIFIED, tested=each) for each in earlier)
    node = Node("n", NodeVerdict(verdict), run="any" * bool(tested), tested=tested, history=history)
    assert samples(render(replace(RUN, nodes=(node,))), NODE_TESTED, "node") == {"n": time}


@pytest.mark.parametrize(("run", "times"), [("qualify", {1798191022}), ("fleet-carried", {0})])
def test_a_verdict_that_the_first_release_carried_is_not_taken_for_a_new_one(run, times):
    assert set(samples(render(stored(run)), NODE_TESTED, "node").values()) == times


def test_a_selftest_says_nothing_of_nodes_or_devices():
    text = render(replace(faulty(RUN), selftest=True))
    assert not re.search("meshproof_(node|device)", text)
    assert samples(text, RUN_VERDICT, "command", "verdict")["selftest fail"] == 1


def test_a_node_that_never_gave_its_name_has_no_series():
    assert any(node.unnamed for node in stored("node-absent").nodes)
    assert "node rank" not in render(stored("node-absent"))


def test_no_series_comes_twice_and_the_worse_counts():
    shared = with_rank(RUN, 1, device="cuda:0", facts=RUN.ranks[0].facts, figures={MATMUL: 1})
    twice = (Node("gpu-000", NodeVerdict.FAILED), Node("gpu-000", NodeVerdict.QUALIFIED))
    text = render(replace(shared, nodes=twice))
    series = [line.rpartition(" ")[0] for line in text.splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))
    assert verdicts(text) == ["gpu-000 failed"]
    assert samples(text, "meshproof_device_matmul_throughput_flops_per_second") == {"": 1e12}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text(st.sampled_from('a"\\\n{},= #\x00\udc80é'), min_size=1) | st.just(HOSTILE))
def test_any_name_stays_one_short_label(name):
    assert verdicts(render(named(name)).encode().decode()) == [f"{label(name)} qualified"]
    assert len(label(name)) < 300


def test_promtool_accepts_the_metrics():
    whole = replace(as_fleet(faulty(RUN)), drifts=(DRIFT,))
    assert all(name in render(whole) for name in METRICS)
    for results in (whole, named(HOSTILE), stored("selftest"), stored("start-failed")):
        assert promtool("check", "metrics", text=render(results)) == ""
    assert "base unit" in promtool("check", "metrics", text="# HELP a_bits A.\na_bits 1\n")


def test_the_alert_rules_pass_their_unit_tests():
    assert promtool("test", "rules", RULES / "alerts-test.yaml") == ""


def test_the_rules_and_the_manual_name_only_metrics_that_exist():
    text = render(replace(faulty(healthy(3)), drifts=(DRIFT,)))
    for file in (*RULES.iterdir(), ROOT / "docs/reference/metrics.md"):
        names = set(re.findall(r"\bmeshproof_[a-z_]+\b", file.read_text()))
        assert names
        assert names <= set(re.findall(r"# TYPE (\w+)", text))


def test_a_node_without_the_library_writes_the_other_reports(tmp_path):
    code = (
        "import sys; sys.modules['prometheus_client'] = None;"
        "from meshproof.reports.registry import REPORTS; from tests.synthetic import healthy;"
        "print(*(each.file_name for each in REPORTS if each.applies_to(healthy(1))))"
    )
    written = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert ("report.html" in written, "metrics.prom" in written) == (True, False)
