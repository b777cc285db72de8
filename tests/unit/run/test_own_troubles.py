"""What goes wrong on the runner's machine is never a pass, nor the cluster's failure."""

import errno
import os
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from meshproof.core.errors import LaunchError, UsageError
from meshproof.reports.registry import REPORTS
from meshproof.run.interrupts import Interrupts
from meshproof.store import loading, results_file
from meshproof.store.folder import Folder
from tests.stored.observe import invoke
from tests.support import MESHPROOF
from tests.synthetic import healthy


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def out(tmp_path):
    Folder(tmp_path / "out", REPORTS).write(healthy(1))
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("run --device=cpu", "another meshproof is writing"),
        ("qualify --on=local --device=cpu", "another meshproof is writing"),
        ("report {out}", "another meshproof is writing"),
        ("run --nodes=0", "--nodes 0"),
    ],
)
def test_a_second_command_leaves_the_folder_to_the_first(out, command, said):
    before = contents(out)
    with Folder(out, REPORTS).held():
        ran = invoke(*command.format(out=out).split(), f"--out={out}")
    assert isinstance(ran.exception, UsageError)
    assert said in str(ran.exception)
    assert contents(out) == before


@pytest.mark.parametrize("left", ["", "# meshp"])
def test_a_log_that_a_full_disk_cut_short_is_ours(out, left):
    (out / "logs").mkdir()
    (out / "logs/runner.log").write_text(left)
    Folder(out, REPORTS).clear()
    assert contents(out) == {}


def test_a_disk_that_fills_leaves_no_report(tmp_path):
    def fill(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(LaunchError, match="No space left"):
        Folder(tmp_path, [*REPORTS[:2], replace(REPORTS[2], render=fill)]).write(healthy(1))
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(("source", "stays"), [("cut.json", False), ("mistyped", True)])
def test_a_source_that_is_refused_leaves_no_old_pass(out, source, stays):
    (out.parent / "cut.json").write_text(results_file.render(healthy(1))[:99])
    invoke("report", out.parent / source, f"--out={out}")
    assert bool(contents(out)) is stays


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize(
    ("command", "left"), [("schema", None), ("report out --out=out", ["results.json"])]
)
def test_lost_output_is_no_pass_and_costs_no_source(out, command, left):
    with Path("/dev/full").open("w") as full:
        ran = subprocess.run(
            [*MESHPROOF, *command.split()], cwd=out.parent, stdout=full, stderr=subprocess.PIPE
        )
    said = b"meshproof: cannot write to standard output: No space left on device\n"
    assert (ran.returncode, ran.stderr) == (3, said)
    assert not left or list(contents(out)) == left
    assert loading.read([str(out)]).exit_code == 0


@pytest.mark.parametrize(("before", "noted"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_a_hang_up_is_noted_except_under_nohup(before, noted):
    usual = signal.signal(signal.SIGHUP, before)
    try:
        with Interrupts() as interrupts:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert (interrupts.hung_up, interrupts.as_end().signal) == (noted, 0)
