"""Runs that Slurm does not start, or that the user stops."""

import re
import signal

from tests.slurm import runs
from tests.support import REPORTS, eventually

PROLOG = "/run/slurmlab/hooks/prolog"


def test_a_failed_prolog_is_named(slurm):
    (node,) = nodes = slurm.take(1)
    hook = f'#!/bin/sh\n[ "$SLURMD_NODENAME" != {node} ]\n'
    slurm.afterwards(slurm.admin, "scontrol", "update", f"nodename={node}", "state=resume")
    slurm.afterwards(slurm.admin, "sh", "-c", f"echo '#!/bin/sh' >{PROLOG}")
    slurm.admin("sh", "-c", f'printf %s "$0" >{PROLOG}', hook)
    ran = runs.start(slurm, nodes, "tiny").finish()
    runs.assert_incomplete(slurm, ran, f"{node} is drain", "Prolog error")

    ran = runs.start(slurm, nodes, "tiny").finish()
    runs.assert_incomplete(slurm, ran, "0 can take a job", "Prolog error")


def test_ctrl_c_leaves_reports_and_neither_a_job_nor_a_process(slurm):
    (node,) = nodes = slurm.take(1)
    running = runs.start(slurm, nodes, "endless")
    running.wait_for_log("under way")
    running.process.send_signal(signal.SIGINT)
    ran = running.finish()
    assert (ran.code, ran.results["reason"]) == (130, "interrupted by SIGINT"), ran.output
    assert all((ran.out / report).exists() for report in REPORTS)
    runs.assert_nothing_left(slurm)
    eventually(lambda: "python" not in slurm.control("enter", node, "ps", "ax"), "no process", 20)


def test_ctrl_c_in_an_allocation_ends_the_run_and_not_the_allocation(slurm):
    (node,) = slurm.take(1)
    granted = slurm.run("salloc", f"--nodelist={node}", "--no-shell").output
    job = re.search(r"Granted job allocation (\d+)", granted)[1]
    held = {"SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": node}
    running = runs.start(slurm, [node], "endless", env=held)
    running.wait_for_log("under way")
    running.process.send_signal(signal.SIGINT)
    ran = running.finish()
    assert (ran.code, "warning" in ran.output) == (130, False), ran.output
    assert [row.split()[:2] for row in slurm.queue()] == [[job, "RUNNING"]]
    assert slurm.admin("squeue", "--noheader", "--steps", f"--jobs={job}") == ""
    assert list(slurm.folder.glob(".meshproof*")) == []


def test_a_pending_job_says_why_it_waits_until_its_limit(slurm):
    (node,) = nodes = slurm.take(1)
    slurm.run("sbatch", f"--nodelist={node}", "--chdir=/", "--output=/dev/null", "--wrap=sleep 600")
    eventually(lambda: slurm.state_of(node) != "idle", "the other job")
    running = runs.start(slurm, nodes, "tiny", "--queue-timeout=3")
    runs.assert_incomplete(slurm, running.finish(), "PENDING (Resources)", "--queue-timeout")
