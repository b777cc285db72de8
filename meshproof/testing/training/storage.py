"""Where a case keeps its checkpoint: the cluster's shared storage, or a stand-in for it."""

import contextlib
import functools
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import DefaultSavePlanner, SavePlan

from meshproof.testing import devices
from meshproof.testing.clocks import comes_true
from meshproof.testing.training.mesh import Grid, ranks_in
from meshproof.testing.world import World

_VISIBLE_WITHIN_SECONDS = 10  # a network file system may show a new file late


@dataclass(frozen=True)
class Store:
    folder: Path
    group: dist.ProcessGroup  # gloo, and for checkpoints alone: an async save uses it meanwhile
    shared: bool

    @property
    def place(self) -> dict[str, Any]:
        """The arguments that tell DCP where, and with whom."""
        return {"checkpoint_id": self.folder, "process_group": self.group}

    def publish(self) -> None:
        """Make what each rank has saved readable by all the others."""
        if self.shared:
            dist.barrier(self.group)
            return
        own = {file.name: file.read_bytes() for file in self.folder.iterdir()}
        every: list[dict[str, bytes]] = [{}] * self.group.size()
        dist.all_gather_object(every, own, group=self.group)
        for files in every:
            for name in files.keys() - own.keys():
                (self.folder / name).write_bytes(files[name])


@contextlib.contextmanager
def open_store(world: World, grids: tuple[Grid, ...]) -> Iterator[Store]:
    """Leaving it needs no collective, so a rank that raised is never held up."""
    group = _gloo_group(tuple(map(ranks_in, grids)))
    if world.shared_dir is None:
        with tempfile.TemporaryDirectory(prefix="meshproof-checkpoint-") as own:
            yield Store(Path(own), group, shared=False)
        return
    name = [f"meshproof-{secrets.token_hex(8)}"]
    dist.broadcast_object_list(name, src=0, group=group)
    folder = world.shared_dir / name[0]
    present = folder / "ranks"
    try:
        _prove_shared(world, present, group)
        yield Store(folder / "checkpoint", group, shared=True)
    finally:
        with contextlib.suppress(OSError):
            (present / str(world.rank)).unlink()
            present.rmdir()  # works only for the last rank to leave
            shutil.rmtree(folder)


@functools.cache
def _gloo_group(blocks: tuple[tuple[int, ...], ...]) -> dist.ProcessGroup:
    group: dist.ProcessGroup
    group, _ = dist.new_subgroups_by_enumeration(list(map(list, blocks)), backend="gloo")
    return group


def _prove_shared(world: World, present: Path, group: dist.ProcessGroup) -> None:
    """Each rank writes a file, then reads rank 0's and one from the next node."""
    problem = ""
    try:
        present.mkdir(parents=True, exist_ok=True)
        (present / str(world.rank)).write_text(str(world.rank))
    except OSError as error:
        problem = f"cannot be written by rank {world.rank}: {error.strerror}"
    problem = _first_problem(problem, group)
    for writer in () if problem else (0, (world.rank + world.ranks_per_node) % world.size):
        if not problem and not _appears(present / str(writer), str(writer)):
            problem = f"is not shared: rank {world.rank} cannot read what rank {writer} wrote there"
    if problem := _first_problem(problem, group):
        pytest.fail(
            f"--shared-dir {world.shared_dir} {problem}. Give storage that every node can read "
            "and write, or leave the option out."
        )


def _appears(file: Path, text: str) -> bool:
    def is_there() -> bool:
        with contextlib.suppress(OSError):
            return file.read_text() == text
        return False

    return comes_true(is_there, _VISIBLE_WITHIN_SECONDS, pause=0.2)


def _first_problem(own: str, group: dist.ProcessGroup) -> str:
    """That of the lowest rank that has one, so that all ranks leave together."""
    first = torch.tensor(group.rank() if own else group.size())
    dist.all_reduce(first, dist.ReduceOp.MIN, group)
    problem = [own]
    if first < group.size():
        dist.broadcast_object_list(problem, group=group, group_src=int(first))
    return problem[0]


class _HeldPlanner(DefaultSavePlanner):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.released = threading.Event()

    def create_local_plan(self) -> SavePlan:
        # The save's own thread waits on its current device, which would be GPU 0 on every rank.
        devices.bind(self._device.type, self._device.index or 0)
        self.released.wait()
        return super().create_local_plan()


@contextlib.contextmanager
def held_back(device: torch.device) -> Iterator[DefaultSavePlanner]:
    """A planner whose save writes nothing until the block ends, as if the storage were slow."""
    planner = _HeldPlanner(device)
    try:
        yield planner
    finally:
        planner.released.set()
