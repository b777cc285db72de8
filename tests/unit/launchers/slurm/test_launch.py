"""Submitting, and leaving no job behind."""

import os

import pytest

from meshproof.core.errors import LaunchError, UsageError
from meshproof.launchers.interface import Outage, QuotaFull
from meshproof.launchers.registry import LAUNCHERS
from meshproof.launchers.slurm import client, runs
from tests.settings import load

SLURM = LAUNCHERS["slurm"]


def submit():
    launch = SLURM.launch(load({"on": "slurm", "detach": True}), "r")
    launch.start()
    return launch


def left(tmp_path, name, *files):
    (tmp_path / name).mkdir()
    for file in files:
        (tmp_path / name / file).touch()


@pytest.fixture
def command(tmp_path, monkeypatch):
    def make(body):
        (tmp_path / "sbatch").write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "sbatch").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return make


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("sbatch: error: QOSMaxSubmitJobPerUserLimit", QuotaFull),
        ("sbatch: error: Socket timed out on send/recv operation", Outage),
        ("sbatch: error: Connection reset by peer", Outage),
        ("sbatch: error: Communication connection failure", Outage),
        ("sbatch: error: Invalid account or account/partition combination", client.Refused),
    ],
)
def test_a_refusal_comes_in_slurms_words(command, said, kind):
    command(f"echo '{said}' >&2; exit 1")
    with pytest.raises(kind, match=said):
        client.call("sbatch")


def test_variables_that_act_as_options_are_kept_from_slurm(command, monkeypatch):
    command("echo $SQUEUE_PARTITION $SBATCH_WAIT $SBATCH_CLUSTERS $SBATCH_ACCOUNT")
    for name in ("SQUEUE_PARTITION", "SBATCH_WAIT", "SBATCH_CLUSTERS", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, name)
    assert client.call("sbatch") == "SBATCH_ACCOUNT\n"


def test_a_machine_without_slurm_is_told_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LaunchError, match="not on PATH"):
        submit().poll(60)


def test_a_job_whose_submission_went_unanswered_is_cancelled(slurm):
    def lost_answer():
        slurm.job("PENDING")
        return Outage("sbatch: Socket timed out")

    slurm.answers["sbatch"] = lost_answer
    launch = submit()
    with pytest.raises(Outage):
        launch.poll(60)
    launch.stop()
    assert slurm.called("scancel") == [("--quiet", "7")]


def test_an_earlier_runs_logs_are_neither_read_nor_removed(slurm, tmp_path):
    left(tmp_path, ".meshproof.r.3", "ended")
    launch = submit()
    with pytest.raises(LaunchError, match="job 3 is a run of this name"):
        launch.poll(60)
    launch.stop()
    assert not slurm.called("sbatch")
    assert (tmp_path / ".meshproof.r.3").exists()


def test_cleanup_knows_runs_from_the_users_other_jobs(slurm, tmp_path):
    slurm.job("RUNNING", id="1", name="meshproof-nightly")
    slurm.job("PENDING", id="2", name="meshproof.fleet-r1-2")
    slurm.job("COMPLETED", id="3", name="meshproof.gone")
    left(tmp_path, ".meshproof.forgotten.4")
    left(tmp_path, ".meshproof.step.1")
    found = {each.run: each.under_way for each in runs.leftovers(None)}
    assert found == {"fleet-r1-2": True, "forgotten": False, "step": True}
    assert [each.run for each in runs.leftovers("fleet")] == ["fleet-r1-2"]


def test_a_step_is_ended_without_the_job_that_holds_it(slurm, tmp_path):
    slurm.job("RUNNING", name="training")
    slurm.answers["--steps"] = "7.0|torchrun\n7.1|meshproof.r\n"
    left(tmp_path, ".meshproof.r.7")
    (leftover,) = runs.leftovers("r")
    leftover.remove()
    assert slurm.called("scancel") == [("--quiet", "--signal=TERM", "7.1"), ("--quiet", "7.1")]
    assert list(tmp_path.iterdir()) == []


def test_attach_names_the_runs_that_there_are(slurm):
    slurm.job("RUNNING", name="meshproof.other")
    with pytest.raises(UsageError, match="You have other"):
        runs.find("r")
