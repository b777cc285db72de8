"""What `qualify` does around its rounds, on a stand-in site where no job can start."""

from dataclasses import replace

import pytest

from benchmarks.simulation import Fleet, members
from meshproof.errors import UsageError
from meshproof.fleet import qualify
from meshproof.fleet.site import Room
from meshproof.records import Enrolled, Member
from meshproof.report import stored
from meshproof.report.terminal import Terminal
from meshproof.settings import Settings


class StandInSite:
    def __init__(self, settings, labels):
        self.settings, self._labels = settings, labels

    def enrol(self, _named, _earlier):
        return Enrolled((Member("n0", defect="offers 7"), Member("n1", obstacle="busy"))), Room()

    def label(self, nodes):
        self._labels.update((node.name, node.verdict.value) for node in nodes)
        return []


@pytest.fixture
def labels():
    return {}


@pytest.fixture
def run(labels, monkeypatch, tmp_path):
    monkeypatch.setattr(qualify, "make_site", lambda settings, _: StandInSite(settings, labels))
    return lambda **given: qualify.Qualification(Settings(out=tmp_path, **given), Terminal()).run()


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
    (tmp_path / "results.json").write_text(stored.render(earlier))
    with pytest.raises(UsageError, match="--previous tested"):
        run(previous=tmp_path / "results.json", device=now)
    assert (tmp_path / "results.json").exists()
