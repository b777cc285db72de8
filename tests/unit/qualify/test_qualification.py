"""What `qualify` does around its rounds, on a stand-in pool where no job can start."""

from dataclasses import replace

import pytest

from benchmarks.simulation import Fleet, members
from meshproof.core.errors import UsageError
from meshproof.core.records import FleetNode, NodesDiscovered, Waiver
from meshproof.core.results import Case, Status, Verdict
from meshproof.launchers.interface import Capacity
from meshproof.launchers.registry import LAUNCHERS
from meshproof.qualify import qualification
from meshproof.reports.terminal import Terminal
from meshproof.store import loading, results_file
from tests.settings import load


class StandInPool:
    def __init__(self, settings, labels):
        self.settings, self._labels = settings, labels

    def discover(self, _named, _earlier):
        return NodesDiscovered(
            (FleetNode("n0", defect="offers 7"), FleetNode("n1", obstacle="busy"))
        ), Capacity()

    def label(self, nodes):
        self._labels.update((node.name, node.verdict.value) for node in nodes)
        return []


@pytest.fixture
def labels():
    return {}


@pytest.fixture
def run(labels, monkeypatch, tmp_path):
    monkeypatch.setattr(
        LAUNCHERS["local"], "node_pool", lambda settings, _: StandInPool(settings, labels)
    )
    return lambda **given: qualification.Qualification(
        load(dict(out=tmp_path, **given)), Terminal()
    ).run()


def test_a_node_that_fails_before_any_job_is_labelled(run, labels):
    assert run(label=True).rounds == 0
    assert labels == {"n0": "failed"}


def test_a_selection_of_cases_is_a_caveat(run):
    said = "only the cases chosen by -k 'a or b' -m device were run"
    assert run(keyword="a or b", marks="device").caveats == (said,)
    assert run().caveats == ()


@pytest.mark.parametrize(("before", "now"), [("cpu", "auto"), ("cuda:0", "cpu")])
def test_accelerators_and_cpus_do_not_stand_for_each_other(run, tmp_path, before, now):
    earlier = Fleet(members(2)).qualify()
    earlier = replace(earlier, ranks=tuple(replace(r, device=before) for r in earlier.ranks))
    (tmp_path / "results.json").write_text(results_file.render(earlier))
    with pytest.raises(UsageError, match="--previous tested"):
        run(previous=tmp_path / "results.json", device=now)
    assert (tmp_path / "results.json").exists()


@pytest.mark.parametrize(
    ("expectation", "cases", "waived", "untested"),
    [
        ("pair_bandwidth>=10", (), False, []),
        ("pair_bandwidth>=40", (), False, ["n3"]),
        ("pair_bandwidth>=40", (), True, []),
        ("bus_bandwidth>=40", (), False, ["n2", "n3"]),  # which was never measured
        # It had met this expectation in a small group, and a bad link then slowed the last round.
        ("pair_bandwidth>=40", (Case("expect::pair_bandwidth>=40", Status.FAILED),), False, []),
    ],
)
def test_nodes_that_had_qualified_are_held_to_a_new_expectation(
    run, tmp_path, expectation, cases, waived, untested
):
    earlier = Fleet(members(4)[2:]).qualify()
    figures = {"n2": {"pair_bandwidth": 48.0}, "n3": {"pair_bandwidth": 20.0}}
    ranks = tuple(replace(rank, figures=figures[rank.node]) for rank in earlier.ranks)
    earlier = replace(earlier, ranks=ranks, cases=(*earlier.cases, *cases), verdict=Verdict.FAIL)
    (tmp_path / "results.json").write_text(results_file.render(earlier))
    waivers = (Waiver("expect::pair_bandwidth*", "known to us"),) * waived
    after = run(previous=tmp_path / "results.json", expect=(expectation,), waivers=waivers)
    why = f"it had qualified, but is not shown to meet --expect {expectation}"
    lost = {
        n.name: (n.verdict.value, n.why) for n in after.nodes[2:] if not n.why.startswith("pass")
    }
    assert lost == dict.fromkeys(untested, ("untested", why))
    assert loading.read([str(tmp_path / "logs")]) == after
