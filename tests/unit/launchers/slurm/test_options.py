import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.errors import UsageError
from meshproof.launchers.command import run_again
from meshproof.launchers.slurm import passed_options, stored_settings
from meshproof.launchers.slurm.request import Request
from tests.settings import load


def settings(**options):
    return load({"on": "slurm", **options})


def test_host_lists_are_expanded_and_names_stay_as_typed():
    made = settings(node=["GPU_[08-10,3],r[1-2]n1-ib"])
    assert made.launcher.node == ("GPU_08", "GPU_09", "GPU_10", "GPU_3", "r1n1-ib", "r2n1-ib")
    assert made.world.nodes == 6


@pytest.mark.parametrize("typed", ["--qos=high", " --qos high", "qos = high", "-q high", "-qhigh"])
def test_an_option_for_slurm_may_be_typed_in_any_of_its_forms(typed):
    assert settings(slurm_option=[typed]).launcher.slurm_option == ("--qos=high",)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("", "expected one of sbatch's options"),
        ("--qos=a\n#SBATCH --requeue", "expected one of sbatch's options"),
        ("--qos=high --time=5", "a --slurm-option of its own"),
        ("-N4", "own --nodes"),
        ("--partition gpu", "own --partition"),
        ("--requeue", "could not follow"),
        ("--job=mine", "could not follow a job with --job-name"),
        ("--cluster=other", "could not follow a job with --clusters"),
        ("--part=gpu", "own --partition"),
        ("-o out.txt", "could not follow a job with --output"),
    ],
)
def test_an_option_that_would_break_the_run_is_refused(typed, said):
    with pytest.raises(UsageError, match=said):
        settings(slurm_option=[typed])


@given(st.text("-=ab Cq\t'\"#", max_size=10))
def test_an_option_that_was_read_reads_the_same_again(typed):
    try:
        read = passed_options.parse(typed)
    except ValueError:
        return
    assert passed_options.parse(read) == read


def test_a_secret_in_an_option_reaches_no_report():
    made = settings(slurm_option=["--qos=high", "--comment=https://me:hunter22@example.com"])
    assert run_again(made)[-2:] == ("--slurm-option=--qos=high", "--slurm-option=--comment=...")


@pytest.mark.usefixtures("allocation")
def test_in_an_allocation_a_run_takes_all_its_nodes_unless_told_otherwise():
    assert Request.to_start(settings(), "r").named == ("n1", "n2", "n3")
    assert Request.to_start(settings(nodes=1), "r").named == ("n1",)
    assert Request.to_start(settings(node=["n3"], partition="main"), "r").named == ("n3",)


@pytest.mark.usefixtures("allocation")
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"nodes": 4}, "job 7, has 3 nodes"),
        ({"node": ["n[3-4]"]}, "--node names n4"),
        ({"partition": "gpu"}, "--partition is gpu, and this allocation, job 7, has main"),
        ({"reservation": "repair"}, "has none"),
    ],
)
def test_what_an_allocation_does_not_have_is_refused(options, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        Request.to_start(settings(**options), "r")


@pytest.mark.usefixtures("allocation")
def test_attach_gets_the_runs_settings_under_its_own(tmp_path):
    (tmp_path / "old.json").touch()
    waivers = [{"case": "a::*", "reason": "known"}]
    options = {"nodes": 1, "env": ["TOKEN=a\nb"], "waivers": waivers, "silence_timeout": "5"}
    submitted = settings(**options, baseline="old.json", detach=True, out="theirs")
    stored = stored_settings.find(f"#!/bin/bash\n{stored_settings.line(submitted)}\n")
    expected = settings(**options, baseline=tmp_path / "old.json", out="mine")
    assert stored_settings.under(stored, settings(out="mine")) == expected
