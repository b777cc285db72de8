"""Holds a rank's shards against the matching slices of the reference."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from meshproof.records import Tally
from meshproof.text import some_of
from suite.harness.rank.evidence import Evidence
from suite.training.shards import Shard

FLOAT32_BOUND = 2e-5

_NO_NUMBER = 1e30  # stands for NaN and infinity in records, which are JSON
_ROUNDING_ONLY = 1e-9  # a reference this far below its fellows is a true zero


def compare(
    evidence: Evidence, what: str, shard: Shard, whole: Tensor, bound: float, scale: float = 0.0
) -> None:
    """The error is the shard's RMS error over the whole reference's RMS value.

    A shard of one small value would show a large error relative to itself. `scale` replaces
    the reference's RMS value where that is nothing but rounding.
    """
    expected = shard.slice_of(whole)
    share = whole.numel() / shard.pieces
    if shard.values.shape != expected.shape and (shard.values.numel() or expected.numel()):
        evidence.count(Tally(0, share, 0.0, bound))
        found, wanted = tuple(shard.values.shape), tuple(expected.shape)
        evidence.require(False, f"{what}: shape {found}, where the reference's is {wanted}")
        return
    # Widened only on the CPU, so that the device under test takes no part in the comparison.
    actual = shard.values.detach().cpu().double().reshape(expected.shape)
    size = max(_rms(whole), _rms(expected))
    size = scale if size < _ROUNDING_ONLY * scale else size
    distance = _rms(actual - expected)
    error = distance / size if size else (math.inf if distance else 0.0)
    recorded = min(error, _NO_NUMBER) if not math.isnan(error) else _NO_NUMBER
    evidence.count(Tally(expected.numel(), share, recorded, bound))
    within = error <= bound  # false for NaN
    message = f"{what}: error {error:.1e}, limit {bound:.1e}"
    evidence.require(within, message, "" if within else _hint(actual, expected))


def compare_named(
    evidence: Evidence,
    what: str,
    shards: Mapping[str, Shard],
    reference: Mapping[str, Tensor],
    bound: float,
) -> None:
    """`what` has a `{}` for each name. A name on one side only is a mismatch."""
    missing = [name for name in reference if name not in shards]
    extra = [name for name in shards if name not in reference]
    evidence.require(not missing, f"{what.format(some_of(missing))}: missing")
    evidence.require(not extra, f"{what.format(some_of(extra))}: not in the reference")
    scale = max(map(_rms, reference.values()), default=0.0)
    for name, whole in reference.items():
        if name in shards:
            compare(evidence, what.format(name), shards[name], whole, bound, scale)


def _rms(tensor: Tensor) -> float:
    count = tensor.numel()
    return float(torch.linalg.vector_norm(tensor.double())) / math.sqrt(count) if count else 0.0


def _hint(actual: Tensor, expected: Tensor) -> str:
    if not actual.isfinite().all():
        return f"{int((~actual.isfinite()).sum())} of {actual.numel()} values are NaN or infinite"
    if not actual.any():
        return "every value is zero"
    if actual.numel() > 1 and expected.any():
        ratio = float((actual * expected).sum() / expected.square().sum())
        if _rms(actual - ratio * expected) < 1e-3 * _rms(actual - expected):
            question = ": is an average a sum?" if ratio > 1.5 else ""
            return f"every value is {ratio:#.3g} times the reference's{question}"
    worst = int((actual - expected).abs().argmax())
    found, wanted = actual.flatten()[worst], expected.flatten()[worst]
    return f"worst at element {worst} of this shard: {found:.8g}, where {wanted:.8g} is right"
