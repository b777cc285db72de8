"""The comparison as one plain function, which needs no runner and no pytest."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from meshproof.core.text import name_ranks
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.training.check.lockstep import check
from meshproof.testing.training.check.peers import Peers
from meshproof.testing.training.check.recipe import Recipe, own_loss

_MOST_LATER = 4


def assert_parity(
    model: Callable[[], nn.Module],
    batch: Callable[[], Any],
    parallelize: Callable[[Any], object],
    loss: Callable[[Any, Any], Tensor] = own_loss,
    *,
    mesh: DeviceMesh | None,
    device: torch.device | str | None = None,
    seed: int = 0,
    **options: Any,
) -> None:
    """`parity.check` for a script. Call it on every rank: a mismatch raises on all alike.

    `mesh` is the data-parallel mesh, whose ranks get different batches, or None if all get the
    same. `device` is by default the current one of that mesh's kind, or else of the machine's.
    """
    recipe = Recipe(model, batch, parallelize, loss, **options)
    if mesh is not None and "tp" in (mesh.mesh_dim_names or ()):
        raise ValueError("mesh takes the data-parallel mesh alone, as in mesh['dp'], or None")
    chosen = torch.device(
        device or (mesh.device_type if mesh else devices.accelerators()[0] or "cpu")
    )
    if chosen.type != "cpu" and chosen.index is None:
        chosen = torch.device(chosen.type, torch.accelerator.current_device_index())
    evidence = Evidence()
    with _full_precision():
        check(recipe, mesh, chosen, seed, evidence)
    for caveat in evidence.caveats:
        fuller = (note for note in evidence.notes if note.startswith(caveat))
        warnings.warn(next(fuller, caveat), stacklevel=2)
    _raise_first(evidence)


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """torch has two APIs for TF32, and the older cannot be read where the newer disagrees."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    kinds = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    with contextlib.ExitStack() as restore:
        for each in (backends, cudnn, mkldnn, *kinds):  # a kind shows its parent's, if it has none
            restore.callback(setattr, each, "fp32_precision", each.fp32_precision)
            each.fp32_precision = "none"
        try:
            allowed = cudnn.allow_tf32
        except RuntimeError:  # it disagrees with "none"
            allowed = True
        restore.callback(setattr, cudnn, "allow_tf32", allowed)
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        devices.use_full_precision()
        yield


def _raise_first(evidence: Evidence) -> None:
    of_ranks = Peers().gather(evidence.mismatches[: 1 + _MOST_LATER])
    places = {rank: (own[0].position, own[0].order) for rank, own in enumerate(of_ranks) if own}
    if places:
        earliest = min(places.values())
        ranks = [rank for rank, place in places.items() if place == earliest]
        first, *later = of_ranks[ranks[0]]
        lines = [f"{first.message} ({name_ranks(ranks)})", first.hint]
        lines += [f"then {each.message}" for each in later]
        raise AssertionError("\n".join(filter(None, lines)))
