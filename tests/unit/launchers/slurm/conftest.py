"""A stand-in for Slurm's commands, which answers in the forms of the real ones."""

import os
from types import SimpleNamespace

import pytest

from meshproof.launchers.slurm import client, jobs, runs, tracker


class StandInSlurm:
    def __init__(self):
        self.nodes, self.jobs, self.answers, self.calls, self.now = [], {}, {}, [], 100.0

    def node(self, *names, state="idle", gres="gpu:h100:8(S:0-1)", why="none", partition="main*"):
        self.nodes += [f"{name}|{partition}|up|4:00:00|{state}|{gres}|{why}" for name in names]

    def job(self, state, reason="None", id="7", name="meshproof.r", restarts=0, **more):
        more = {"status": "0:0", "preempted": "N/A", "nodes": "n[1-2]", "workdir": "/work"} | more
        fields = (id, state, more["status"], restarts, more["preempted"], more["nodes"], name)
        self.jobs[id] = "|".join(map(str, (*fields, more["workdir"], reason)))

    def call(self, *command, stdin="", with_errors=False):
        self.calls.append(command)
        listings = {"sinfo": self.nodes, "squeue": self.jobs.values()}
        key = next((key for key in self.answers if set(key.split()) <= set(command)), None)
        answer = self.answers[key] if key else "\n".join(listings.get(command[0], ()))
        answer = answer() if callable(answer) else answer
        if isinstance(answer, Exception):
            raise answer
        return answer

    def called(self, program):
        return [command[1:] for command in self.calls if command[0] == program]

    def wait(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def _outside_an_allocation(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def slurm(monkeypatch):
    made = StandInSlurm()
    monkeypatch.setattr(client, "call", made.call)
    clock = SimpleNamespace(monotonic=lambda: made.now, time=lambda: made.now, sleep=made.wait)
    for module in (jobs, runs, tracker):
        monkeypatch.setattr(module, "time", clock)
    return made


@pytest.fixture
def allocation(monkeypatch):
    variables = {"ID": "7", "NODELIST": "n[1-3]", "PARTITION": "main"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_JOB_{name}", value)
