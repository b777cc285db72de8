"""What `qualify` does around its rounds, on a stand-in pool where no job can start."""

import json
from dataclasses import replace

import pytest

from benchmarks.simulation import Fleet, members
from meshproof.analysis.fleet.labels import Label
from meshproof.core.errors import UsageError
from meshproof.core.records import FleetNode, NodesDiscovered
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

    def read_labels(self):
        return dict(self._labels)

    def write_labels(self, labels):
        self._labels.update(labels)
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
    assert {name: label.verdict for name, label in labels.items()} == {"n0": "failed"}
    assert json.loads(labels["n0"].record)["why"] == "offers 7"


def test_a_node_that_is_labelled_bad_and_does_not_run_is_listed_as_bad(run, labels, tmp_path):
    labels |= {"n1": Label("failed"), "of-another-rack": Label("failed")}
    results = run(label=True)
    assert (tmp_path / "bad-nodes.txt").read_text() == "n0\nn1\n"
    assert results.nodes[1].why == "its label says failed; not tested again: busy"
    assert labels["n1"] == Label("failed")
    assert loading.read([str(tmp_path / "logs")]) == results


def test_a_selection_of_cases_is_a_caveat_and_part_of_the_command(run):
    results = run(keyword="a or b", marks="device", duration=60, retest=True)
    assert results.caveats == ("only the cases chosen by -k 'a or b' -m device were run",)
    assert results.command == (
        *("meshproof", "qualify", "--keyword=a or b", "--marks=device", "--duration=60"),
        "--retest",
    )
    assert run().caveats == ()


@pytest.mark.parametrize(("before", "now"), [("cpu", "auto"), ("cuda:0", "cpu")])
def test_accelerators_and_cpus_do_not_stand_for_each_other(run, tmp_path, before, now):
    earlier = Fleet(members(2)).qualify()
    earlier = replace(earlier, ranks=tuple(replace(r, device=before) for r in earlier.ranks))
    (tmp_path / "results.json").write_text(results_file.render(earlier))
    with pytest.raises(UsageError, match="--previous tested"):
        run(previous=tmp_path / "results.json", device=now)
    assert (tmp_path / "results.json").exists()


def test_a_pass_that_does_not_cover_the_run_and_is_not_renewed_is_untested(run, tmp_path):
    (tmp_path / "results.json").write_text(results_file.render(Fleet(members(3)).qualify()))
    after = run(previous=tmp_path / "results.json")
    assert [node.verdict.value for node in after.nodes] == ["failed", "untested", "untested"]
    assert after.nodes[1].why.startswith("busy; it had qualified, but not with --on local")
    assert after.nodes[2].why.startswith("it had qualified, but not with --on local")
    assert loading.read([str(tmp_path / "logs")]) == after
