import pytest
import torch

from suite.faults.plugin import FAULTS
from suite.harness.rank.world import World
from tests.support import ROOT


def test_every_fault_concerns_checks_that_exist():
    """selftest would pass over a misspelt name, and plant the fault under the others alone."""
    for check in {concern.split()[0] for fault in FAULTS for concern in fault.concerns}:
        family, name = check.split("::")
        assert f"\ndef {name}(" in (ROOT / "suite/checks" / f"{family}.py").read_text(), check


@pytest.mark.parametrize(
    ("device", "backend", "left_out"),
    [("cpu", "gloo", []), ("cuda", "nccl", []), ("cuda", "gloo", ["slow-device"])],
)
def test_a_fault_is_left_out_only_where_ranks_may_share_an_accelerator(device, backend, left_out):
    world = World(0, 4, 0, 4, torch.device(device), backend, "standard")
    assert [fault.name for fault in FAULTS if not fault.judged(world)] == left_out
