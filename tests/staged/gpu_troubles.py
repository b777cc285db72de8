"""The last rank's device hangs or fails, on a GPU or on the stand-in. For `make test-gpu`."""

import pytest
import torch
import torch.distributed as dist

# About a minute: well past the case timeout, yet the GPU comes free if nothing ends the rank.
_CYCLES = 120_000_000_000
_TURNS = pytest.mark.parametrize("turn", ["strike", "healthy"])
_triggered = []


def begin(world, evidence, turn):
    """Says whether this rank is to fail now."""
    assert not _triggered, "this world has failed before, and was not replaced"
    # CUDA loads a kernel at its first use, which would block the host behind a hung one.
    add_up(world)
    evidence.step()
    if turn == "strike":
        _triggered.append(True)
    return turn == "strike" and world.rank == world.size - 1


def add_up(world):
    total = torch.ones(1, device=world.device)
    dist.all_reduce(total)
    assert total.item() == world.size


def synchronize(world):
    torch.accelerator.synchronize(world.device)


@_TURNS
@pytest.mark.parametrize("then", [synchronize, add_up], ids=["synchronize", "all_reduce"])
def test_hang(world, evidence, then, turn):
    if begin(world, evidence, turn):
        if world.device.type == "standin":
            torch.standin.hang()
        else:
            torch.cuda._sleep(_CYCLES)
    then(world)


@_TURNS
def test_crash(world, evidence, turn):
    """A GPU meets an assertion in the kernel, and stays broken. The stand-in only raises."""
    index = torch.tensor([99 if begin(world, evidence, turn) else 0], device=world.device)
    assert torch.ones(4, device=world.device)[index].item() == 1
    add_up(world)
