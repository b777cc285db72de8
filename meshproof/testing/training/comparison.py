"""Holds a rank's shards against the matching slices of the reference."""

import math
from collections.abc import Collection, Iterable, Mapping

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from meshproof.core.records import ErrorStats
from meshproof.core.text import some_of
from meshproof.testing.evidence import Evidence
from meshproof.testing.training.shards import Shard

# Constants, so that no device can widen its own. docs/reference/checks.md has the measurements.
FLOAT32_TOLERANCE = 5e-5
TOLERANCES = {torch.float32: FLOAT32_TOLERANCE, torch.bfloat16: 0.15}

_NO_NUMBER = 1e30  # stands for NaN and infinity in records, which are JSON
_ROUNDING_ONLY = 1e-9  # a reference this far below its fellows is a true zero
_FEWEST_AVERAGED = 64
_FEW_VALUES = 16  # so few may all cancel by chance, once in some thousands of seeds

_sizes = WeakTensorKeyDictionary()


def error_of(actual: Tensor, expected: Tensor, whole: Tensor, scale: float = 0.0) -> float:
    """The relative L2 error, or the worst element's over the largest value, whichever is greater.

    Both are relative to the whole tensor, of which `expected` is a slice. The second keeps one
    wrong element from being lost among millions. `scale` is the size of a tensor's fellows, and
    stands in for its own where that is nothing but rounding, or small by chance.
    """
    if not expected.numel():
        return 0.0
    difference = actual - expected
    distance, worst = _norm(difference), float(difference.abs().max())
    if not math.isfinite(distance):
        return math.inf
    typical, largest = _size_of(whole)
    if typical < _ROUNDING_ONLY * scale:
        typical = largest = scale
    elif whole.numel() < _FEW_VALUES:
        typical, largest = max(typical, scale / 10), max(largest, scale / 10)
    if not largest:
        return math.inf if worst else 0.0
    # A shard of a few values is a noisy sample, which would make large worlds look worse.
    count = max(expected.numel(), min(whole.numel(), _FEWEST_AVERAGED))
    return max(distance / max(typical * math.sqrt(count), _norm(expected)), worst / largest)


def compare(
    evidence: Evidence, what: str, shard: Shard, whole: Tensor, tolerance: float, scale: float = 0.0
) -> None:
    expected = shard.slice_of(whole)
    share = whole.numel() / shard.pieces
    if shard.values.shape != expected.shape and (shard.values.numel() or expected.numel()):
        evidence.count(ErrorStats(0, share, 0.0, tolerance))
        found, wanted = tuple(shard.values.shape), tuple(expected.shape)
        evidence.require(False, f"{what}: shape {found}, where the reference's is {wanted}")
        return
    # Widened only on the CPU, so that the device under test takes no part in the comparison.
    actual = shard.values.detach().cpu().double().reshape(expected.shape)
    error = error_of(actual, expected, whole, scale)
    evidence.count(ErrorStats(expected.numel(), share, min(error, _NO_NUMBER), tolerance))
    message = f"{what}: error {error:.1e}, limit {tolerance:.1e}"
    if error <= tolerance:
        evidence.require(True, message)
    elif not actual.any():
        evidence.require(False, f"{message}, and every value is zero")
    else:
        evidence.require(False, message, _hint(actual, expected))


def compare_named(
    evidence: Evidence,
    what: str,
    shards: Mapping[str, Shard],
    reference: Mapping[str, Tensor],
    tolerance: float,
    elsewhere: Collection[str] = (),
) -> None:
    """`what` has a `{}` for each name. A name on one side only is a mismatch.

    `elsewhere` are the names that other ranks hold, and this one must not.
    """
    extra = [name for name in shards if name not in reference or name in elsewhere]
    evidence.require(bool(reference), f"{what.format('anything')}: the reference has none")
    evidence.require(not extra, f"{what.format(some_of(extra))}: not in the reference")
    scale = scale_of(reference.values())
    for name, whole in reference.items():
        if name in shards:
            compare(evidence, what.format(name), shards[name], whole, tolerance, scale)
        else:
            evidence.require(name in elsewhere, f"{what.format(name)}: missing")


def scale_of(fellows: Iterable[Tensor]) -> float:
    return max((_size_of(whole)[0] for whole in fellows), default=0.0)


def _size_of(whole: Tensor) -> tuple[float, float]:
    """The RMS value and the largest one. The reference never changes a tensor once it is made."""
    size: tuple[float, float] | None = _sizes.get(whole)
    if size is None:
        count = whole.numel()
        size = (_norm(whole) / math.sqrt(count), float(whole.abs().max())) if count else (0.0, 0.0)
        _sizes[whole] = size
    return size


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.double()))


def _hint(actual: Tensor, expected: Tensor) -> str:
    if not actual.isfinite().all():
        return f"{int((~actual.isfinite()).sum())} of {actual.numel()} values are NaN or infinite"
    if actual.numel() > 1 and expected.any():
        ratio = float((actual * expected).sum() / expected.square().sum())
        if _norm(actual - ratio * expected) < 1e-3 * _norm(actual - expected):
            question = ": is an average a sum?" if ratio > 1.5 else ""
            return f"every value is {ratio:#.3g} times the reference's{question}"
    worst = int((actual - expected).abs().argmax())
    found, wanted = actual.flatten()[worst], expected.flatten()[worst]
    return f"worst at element {worst} of this shard: {found:.8g}, where {wanted:.8g} is right"
