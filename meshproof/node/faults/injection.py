"""A fault, and the means to put it under one case and take it away again."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor

from meshproof.core.rank_config import RankConfig
from meshproof.testing import torch_private
from meshproof.testing.hardware.load import load_for
from meshproof.testing.training.layouts import Layout
from meshproof.testing.world import World


class Injection(contextlib.ExitStack):
    """Undoes all its changes to torch when it closes."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.device = torch.device(device)
        self.triggered = False  # on this rank, the fault has changed something
        self.pinned_to: tuple[int | None, str] = (None, "")  # the rank and the operation to name

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the real function, and then that function's arguments."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def faulty(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(real, *arguments, **keywords)

        self.enter_context(mock.patch.object(owner, name, faulty))

    def wrap_site(self, site: str, wrapper: Callable[..., Any]) -> None:
        self.wrap(*torch_private.site(site), wrapper)

    def replace(self, owner: object, name: str, instead: Callable[..., Any]) -> None:
        """The real function is never called, so each call counts as a change."""

        def replaced(_real: Any, *arguments: Any, **keywords: Any) -> Any:
            self.triggered = True
            return instead(*arguments, **keywords)

        self.wrap(owner, name, replaced)

    def disable(self, owner: object, name: str, result: object = None) -> None:
        self.replace(owner, name, lambda *_, **__: result)

    @torch.no_grad()
    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        if not torch.equal(tensor, values):
            self.triggered = True
            tensor.data.copy_(values)  # unseen by autograd, as a bad link would be


Inject = Callable[[Injection], None]


def is_rank(rank: int) -> bool:
    """Counted from the end if negative."""
    return dist.get_rank() == rank % dist.get_world_size()


def judges_device_speed(world: World, rank_config: RankConfig) -> bool:
    return load_for(world, rank_config).slow_device > 0


def data_parallel(layout: Layout) -> bool:
    return layout.dp * layout.replicas > 1


def tensor_parallel(layout: Layout) -> bool:
    return layout.tp > 1


def expert_parallel(layout: Layout) -> bool:
    return layout.ep > 1


def in_a_ring(layout: Layout) -> bool:
    return layout.cp > 1


def several_ranks(layout: Layout) -> bool:
    return layout.dp * layout.tp > 1


@dataclass(frozen=True)
class Fault:
    name: str
    effect: str
    inject: Inject
    # A check's id each. Words after it pick the case whose parameters hold them.
    concerns: tuple[str, ...]
    needs: Callable[[Layout], bool] = lambda _: True  # of the case's mesh; then it must trigger
    # False in a world where its checks do not look for it, as for speed on a shared device.
    judged: Callable[[World, RankConfig], bool] = lambda *_: True
    general: bool = False  # also tried on users' own checks
