"""Where ranks leave each other notes: torchrun's store, never the collectives under test."""

import contextlib
import io
import json
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist

from meshproof.testing import devices, torch_private
from meshproof.testing.world import World

_FOR_EVER = timedelta(days=7)  # the supervisor's clock ends a wait
_LARGEST_VALUE = 4 << 20  # the store refuses one of over 8 MiB


class StoreExchange:
    """Each rank makes one for a case, under a name that no other case of the world has."""

    def __init__(self, world: World, name: str) -> None:
        self._world, self._name = world, name
        self._store = dist.PrefixStore(name, torch_private.default_store())
        self._decisions = 0

    def post(self, key: str, value: Any = None) -> None:
        self._store.set(key, json.dumps(value))

    def read(self, key: str) -> Any:
        self._store.wait([key], _FOR_EVER)
        return json.loads(self._store.get(key))

    def post_tensors(self, key: str, tensors: Any) -> None:
        """Tensors on the CPU, alone or in lists with numbers and text."""
        torch.save(tensors, saved := io.BytesIO())
        data = saved.getvalue()
        starts = range(0, len(data), _LARGEST_VALUE)
        for part, start in enumerate(starts):
            self._store.set(f"{key}/{part}", data[start : start + _LARGEST_VALUE])  # type: ignore[arg-type]
        self.post(key, len(starts))

    def read_tensors(self, key: str) -> Any:
        parts = (self._store.get(f"{key}/{part}") for part in range(self.read(key)))
        return torch.load(io.BytesIO(b"".join(parts)), weights_only=True)

    def forget_tensors(self, key: str) -> None:
        for part in range(self.read(key)):
            self._store.delete_key(f"{key}/{part}")

    def swap(self, peer: int, topic: str, value: Any) -> Any:
        """Waits for the peer, and gives its value."""
        me = self._world.rank
        self.post(f"{topic}/{me}>{peer}", value)
        answer = self.read(f"{topic}/{peer}>{me}")
        self._store.delete_key(f"{topic}/{peer}>{me}")
        return answer

    def decide(self, own: Any, choose: Callable[[list[Any]], Any]) -> Any:
        """Rank 0 chooses from every rank's value, so that no other reads more than the answer."""
        self._decisions += 1
        key = f"decision{self._decisions}"
        self.post(f"{key}/{self._world.rank}", own)
        if self._world.rank == 0:
            keys = [f"{key}/{rank}" for rank in range(self._world.size)]
            self._store.wait(keys, _FOR_EVER)
            self.post(key, choose([json.loads(value) for value in self._store.multi_get(keys)]))
        answer = self.read(key)
        self._store.delete_key(f"{key}/{self._world.rank}")  # hours of repeats would fill the store
        return answer

    def skip_unless_all_compute_in(self, dtype: torch.dtype) -> None:
        """All ranks skip or none does, since they go on to wait for each other."""
        if not self.decide(devices.computes_in(self._world.device, dtype), all):
            pytest.skip(f"some device does not compute in {dtype}")

    @contextlib.contextmanager
    def in_turn(self) -> Iterator[None]:
        """The ranks of a node, one after another."""
        if self._world.local_rank:
            self.read(f"done/{self._world.rank - 1}")
        try:
            yield
        finally:
            self.post(f"done/{self._world.rank}")

    @contextlib.contextmanager
    def group(
        self, ranks: Sequence[int], topic: str = "", step_seconds: float | None = None
    ) -> Iterator[dist.ProcessGroup]:
        """Made by its members alone, and given back, so that device memory stays bounded.

        With `step_seconds`, a call that takes longer raises, and the process lives on.
        """
        name = f"{self._name}-{topic}-{ranks[0]}-{ranks[-1]}"
        backend = self._world.device_backend
        with devices.raising_on_timeout() if step_seconds else contextlib.nullcontext():
            group = torch_private.group_among(ranks, name, backend, step_seconds)
        try:
            yield group
        except BaseException:
            torch_private.abandon_group(group)
            raise
        dist.destroy_process_group(group)
        if len(ranks) == 2 and self._world.rank == ranks[1]:  # a sweep would leave millions
            torch_private.forget_nccl_id(name, self._world.device)
