from types import SimpleNamespace

import pytest
import torch

from meshproof.node.faults import hardware
from meshproof.node.faults.plugin import FAULTS
from meshproof.testing.world import World
from tests.support import ROOT


def test_every_fault_concerns_checks_that_exist():
    """selftest would pass over a misspelt name, and inject the fault under the others alone."""
    for check in {concern.split()[0] for fault in FAULTS for concern in fault.concerns}:
        family, name = check.split("::")
        assert f"\ndef {name}(" in (ROOT / "suite" / f"{family}.py").read_text(), check


@pytest.mark.parametrize(
    ("device", "backend", "shares", "left_out"),
    [
        ("cpu", "gloo", False, []),
        ("cuda", "nccl", False, ["index-out-of-range"]),
        ("cuda", "gloo", False, ["slow-device", "index-out-of-range", "half-speed"]),
        ("cuda", "nccl", True, ["slow-device", "slow-nic", "index-out-of-range", "half-speed"]),
    ],
)
def test_a_fault_is_left_out_only_where_the_devices_cannot_show_it(
    monkeypatch, device, backend, shares, left_out
):
    monkeypatch.setattr(hardware, "monitor_of", lambda _: SimpleNamespace(gpu="is read"))
    world = World(0, 4, 0, 4, torch.device(device), backend, "standard", None, shares)
    job = SimpleNamespace(selftest=True)
    assert [fault.name for fault in FAULTS if not fault.judged(world, job)] == left_out
