"""Says in which process this rank's interpreter was started, by a note of `sitecustomize`."""

import os

import sitecustomize


def test_origin(world, evidence):
    assert os.environ["LOCAL_RANK"] == str(world.rank)
    assert os.getpgrp() == os.getppid()  # the wrapper leads the group that it kills in the end
    evidence.facts["started_in"] = str(sitecustomize.STARTED_IN)
