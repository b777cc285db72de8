"""In a file of its own, so that other tests run while it waits."""

from tests.slurm import runs


def test_a_time_limit_is_named(slurm):
    ran = runs.start(slurm, slurm.take(1), "endless", "--slurm-option=--time=1").finish()
    runs.assert_incomplete(slurm, ran, "TIMEOUT (TimeLimit)", "--time")
