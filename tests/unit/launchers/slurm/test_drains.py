"""Quarantine on a stand-in for Slurm that keeps its nodes' states, and can end the runner."""

import contextlib
import itertools
import os

import pytest

from meshproof.analysis.fleet import labels
from meshproof.analysis.fleet.quarantine import Standing
from meshproof.core.records import Deferral
from meshproof.core.results import Node, NodeVerdict
from meshproof.launchers.interface import NodeChanged
from meshproof.launchers.slurm import client, script
from meshproof.launchers.slurm.drains import Drains
from meshproof.launchers.slurm.pool import SlurmPool
from meshproof.launchers.slurm.request import Request
from tests.settings import load

MARK = labels.label_of(Node("n1", NodeVerdict.FAILED, why='a "b" | é\nc', run="r0", tested="then"))


class Killed(BaseException):
    pass


class Controller:
    """Of the one node n1."""

    def __init__(self):
        self.reason, self.comment, self.reservations, self.calls_left = "", "rack 7", set(), -1

    def call(self, *command):
        self.calls_left -= 1
        if not self.calls_left:
            raise Killed
        given = dict(word.split("=", 1) for word in command if "=" in word)
        if "--Format" in given:
            return f"n1|{self.comment}"
        if command[0] == "sinfo":
            state = "drained" if self.reason else "maint" if self.reservations else "idle"
            return f"n1|main*|up|infinite|{state}|gpu:8|{self.reason or 'none'}"
        if command[1] == "update":
            self.reason, self.comment = given.get("Reason", ""), given.get("Comment", self.comment)
        elif command[1] in ("create", "delete"):
            self.reservations ^= {given["ReservationName"]}
        return "\n".join(f"ReservationName={r} Nodes=n1 State=ACTIVE" for r in self.reservations)


@pytest.fixture
def controller(monkeypatch):
    made = Controller()
    monkeypatch.setattr(client, "call", made.call)
    Drains("r0").write("n1", Standing(), MARK)
    return made


def test_wherever_the_runner_is_killed_the_node_stays_out_and_the_next_run_mends_it(controller):
    reason, killed_on_trial = controller.reason, False
    for calls in itertools.count(1):
        controller.calls_left, drains = calls, Drains("r1")
        with contextlib.suppress(Killed):
            drains.admit(["n1"])
            assert (controller.reason, drains.admitted) == ("", {"n1"})
            drains.shut()
            break
        assert controller.reason or controller.reservations
        assert Drains("r2").read() == {"n1": Standing(MARK)}
        killed_on_trial |= not controller.reason
        Drains("r2").admit([])
        assert (controller.reason, controller.reservations) == (reason, set())
    assert (killed_on_trial, controller.reason, controller.reservations) == (True, reason, set())


def test_a_lift_gives_back_the_sites_comment(controller):
    assert controller.reason == "meshproof r0 then: a ?b? | ? c"
    Drains("r1").write("n1", Standing(MARK), None)
    assert (controller.reason, controller.comment) == ("", "rack 7")


def test_a_node_that_someone_drains_during_its_test_is_theirs(controller):
    drains = Drains("r1")
    drains.admit(["n1"])
    controller.reason = "fan"
    drains.shut()
    with pytest.raises(NodeChanged):
        drains.write("n1", Standing(MARK), None)
    drains.admit(["n1"])
    assert (controller.reason, controller.reservations) == ("fan", set())


def test_a_node_in_someone_elses_reservation_is_not_resumed(controller):
    controller.reservations.add("repair")
    Drains("r1").admit(["n1"])
    assert (bool(controller.reason), controller.reservations) == (True, {"repair"})


def test_resuming_a_node_by_hand_lifts_its_mark(controller):
    controller.reason = ""
    assert Drains("r1").read() == {"n1": Standing()}


@pytest.mark.usefixtures("allocation")
def test_idle_nodes_are_found_outside_the_runners_own_job(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CONF", "/etc/own.conf")
    later = {"mixed": Deferral.BUSY, "planned": Deferral.BUSY, "idle": None, "down*": None}
    later |= dict.fromkeys(["drained", "draining", "maint"], Deferral.SET_ASIDE)
    for state in later:
        slurm.node(state, state=state)
    settings = load({"on": "slurm", "idle": True})
    found, _ = SlurmPool(settings, "r").discover((), None)
    assert {each.name: each.deferred for each in found.members} == later
    assert [name for name in os.environ if name.startswith("SLURM_")] == ["SLURM_CONF"]
    assert "#SBATCH --nice=" in script.render(Request.to_start(settings, "r"))
