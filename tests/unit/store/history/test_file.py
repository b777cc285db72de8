"""The file itself: who may write it, what survives, and which versions open."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.history import Fleet
from benchmarks.simulation import TRAINING, Fault
from meshproof.core.errors import UsageError
from meshproof.core.serialization import to_data
from meshproof.store.history import History, database
from tests.histories import BURN_IN, Nights, verdicts
from tests.support import ROOT

STORED = ROOT / "tests" / "stored" / "history"
WRITER = """
import os, signal, sys
from pathlib import Path
from benchmarks.history import Fleet
from meshproof.store.history import History, figures

path, first, killed = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
if killed:
    def die(database, *_):
        database.execute("PRAGMA cache_size = 1")  # so that half of the work is in the file
        database.execute("UPDATE nodes SET ranks = zeroblob(50000)")
        os.kill(os.getpid(), signal.SIGKILL)
    figures.add = die
print(flush=True)
sys.stdin.read()
for day in range(first, first + 10):
    History(path).add([Fleet(2, 0, {}).night(day)])
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a ?#%20 b" / "history.db"


def writers(path, *each):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    started = [subprocess.Popen([sys.executable, "-c", WRITER, path, *a], **pipes) for a in each]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.close()
        process.stdout.close()
    return [process.wait() for process in started]


def counts(history):
    return {node.name: (node.runs, node.failures) for node in history.summary()[0].nodes}


def executed(path, script):
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as opened:
        opened.executescript(script)


def test_writers_may_create_it_and_add_the_same_runs_at_once(path):
    assert writers(path, ["0"], ["5"], ["10"]) == [0, 0, 0]
    assert counts(History(path)) == {"gpu-0": (20, 0), "gpu-1": (20, 0)}


def test_a_killed_writer_leaves_it_whole(path):
    History(path).add([Fleet(2, 0, {}).night(0)])
    before = path.read_bytes()
    assert writers(path, ["1", "killed"]) == [-signal.SIGKILL]
    assert path.read_bytes() != before
    assert counts(History(path)) == {"gpu-0": (1, 0), "gpu-1": (1, 0)}
    assert [each.name for each in path.parent.iterdir()] == [path.name]


def test_a_run_that_cannot_be_kept_says_so(path, monkeypatch):
    monkeypatch.setattr(database, "_LONGEST_WAIT", 0.01)
    history = History(path)
    with database.writing(path):
        assert "locked" in history.keep(Fleet(1, 0, {}).night(0)).problem


def test_only_a_runs_own_verdicts_count(path):
    nights = Nights(path, 2)
    failed = nights.qualify(faults={"n1": Fault("wrong")})
    nights.qualify(cases=(TRAINING,))
    assert nights.history.add([failed, replace(nights.run(False), selftest=True)]) == 0
    assert counts(nights.history) == {"n0": (1, 0), "n1": (1, 1)}


@pytest.mark.parametrize("content", [b"x", b'{"schema": 1}' * 100, None])
def test_another_file_is_refused_and_left_as_it_is(path, content):
    history = History(path)
    executed(path, "CREATE TABLE runs (name)")
    path.write_bytes(content or path.read_bytes())
    before = path.read_bytes()
    for use in (history.prepare, history.earlier):
        with pytest.raises(UsageError, match="is not a history of meshproof"):
            use()
    assert path.read_bytes() == before


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="is not a history of meshproof"):
        History(tmp_path / "pipe")


def test_a_later_format_is_refused(path):
    History(path).prepare()
    executed(path, "PRAGMA user_version = 2")
    with pytest.raises(UsageError, match=r"has format 2.*Upgrade meshproof"):
        History(path)


def test_a_file_that_is_cut_short_is_refused(path):
    History(path).add([Fleet(4, 0, {}).night(0)])
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(UsageError, match="is damaged"):
        History(path).earlier()


@pytest.mark.parametrize(
    "damage",
    ["nodes SET ranks = '[{}]'", "peers SET medians = '{}'", "figures SET numbers = x'00'"],
)
def test_a_damaged_row_is_refused_and_costs_a_run_no_report(path, damage):
    History(path).add([Fleet(4, 0, {}).night(0)])
    executed(path, f"UPDATE {damage}")
    with pytest.raises(UsageError, match="is damaged"):
        History(path).summary()
    assert "is damaged" in History(path).keep(Fleet(2, 0, {}).night(1)).problem


def test_the_first_format_opens_whole_and_takes_more(path):
    executed(path, (STORED / "1.sql").read_text())
    nights = Nights(path)
    shown = to_data(nights.history.summary()[0])
    for name, items in json.loads((STORED / "1.json").read_text()).items():
        for old, new in zip(items, shown[name], strict=True):
            assert old.items() <= new.items()
    nights.serials |= {"n1": "new", "n3": "S-n1"}
    assert verdicts(nights.qualify(day=30, retest=True))["n3"] == "failed"
    nights.qualify(asked=BURN_IN)
    assert nights.verdict("n3") == "qualified"
