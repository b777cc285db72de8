"""Slips that are harmless on a CPU and wrong on a GPU, each beside its mended form."""

import pytest
import torch

from meshproof.testing import devices
from meshproof.testing.clocks import seconds_of

pytestmark = pytest.mark.parametrize("slip", [True, False], ids=["slip", "mended"])


def test_cpu_call(world, slip):
    doubled = torch.ones(4, device=world.device) * 2
    assert torch.equal(doubled if slip else doubled.cpu(), torch.full((4,), 2.0))


def test_synchronize_before_reading(world, slip):
    host = torch.ones(4, device=world.device).to("cpu", non_blocking=True)
    if not slip:
        devices.synchronize(world.device)
    assert host.tolist() == [1, 1, 1, 1], f"the host holds {host.tolist()}"


def test_synchronize_before_timing(world, slip, monkeypatch):
    total = torch.zeros(1, device=world.device)
    with monkeypatch.context() as patch:
        if slip:
            patch.setattr(devices, "synchronize", lambda device: None)
        seconds_of(lambda: total.add_(1), 3, world.device)
    assert total.item() == 3
