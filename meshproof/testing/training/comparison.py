"""Holds a rank's shards against the matching slices of the reference."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from meshproof.core.records import ErrorStats, Location
from meshproof.core.text import some_of
from meshproof.testing.evidence import NO_NUMBER, Evidence
from meshproof.testing.training.shards import Shard

# Constants, so that no device can widen its own. docs/reference/checks.md has the measurements.
FLOAT32_TOLERANCE = 5e-5
TOLERANCES = {torch.float32: FLOAT32_TOLERANCE, torch.bfloat16: 0.15}

_ROUNDING_ONLY = 1e-9  # a reference this far below its fellows is a true zero
_ROUNDING_OF_FLOAT32 = 1e-6
_FEWEST_AVERAGED = 64
_FEW_VALUES = 16  # so few may all cancel by chance, once in some thousands of seeds


def tolerance_of(precision: torch.dtype, advice: str = "") -> float:
    if precision not in TOLERANCES:
        known = list(TOLERANCES)
        raise ValueError(f"there are tolerances for {known}, and none for {precision!r}{advice}")
    return TOLERANCES[precision]


def error_of(actual: Tensor, expected: Tensor, whole: Tensor, scale: float = 0.0) -> float:
    """The relative L2 error, or the worst element's over the largest value, whichever is greater.

    Both are relative to the whole tensor, of which `expected` is a slice. The second keeps one
    wrong element from being lost among millions. `scale` is the size of a tensor's fellows, and
    stands in for its own where that is nothing but rounding, or small by chance.
    """
    if not expected.numel():
        return 0.0
    difference = actual - expected
    distance, worst = _norm(difference), _norm(difference, math.inf)
    if not math.isfinite(distance):
        masked = expected.isinf()  # as logits may be
        if not masked.any() or not actual[masked].equal(expected[masked]):
            return math.inf
        part, rest = (each.masked_fill(each.isinf(), 0.0) for each in (expected, whole))
        return error_of(actual.masked_fill(masked, 0.0), part, rest, scale)
    if not worst:
        return 0.0
    typical, largest = _size_of(whole)
    if typical < _ROUNDING_ONLY * scale:
        typical = largest = scale
    elif whole.numel() < _FEW_VALUES and actual.any():  # chance leaves no exact zeros
        typical, largest = max(typical, scale / 10), max(largest, scale / 10)
    if not largest:
        return math.inf
    # A shard of a few values is a noisy sample, which would make large worlds look worse.
    count = max(expected.numel(), min(whole.numel(), _FEWEST_AVERAGED))
    return max(distance / max(typical * math.sqrt(count), _norm(expected)), worst / largest)


def widened(tensor: Tensor) -> Tensor:
    """Only on the CPU, so that the device under test takes no part in the comparison."""
    return (tensor.detach() if tensor.requires_grad else tensor).cpu().double()


def module_of(name: str) -> str:
    """The module that holds a parameter or a buffer."""
    return name.rpartition(".")[0]


def compare(
    evidence: Evidence,
    what: str,
    shard: Shard,
    whole: Tensor,
    tolerance: float,
    scale: float = 0.0,
    at: Location | None = None,
    name: str = "",
) -> float:
    """Returns the error. `name` is the tensor's in the model, if it has one."""
    expected = shard.slice_of(whole)
    share = whole.numel() / shard.pieces
    if shard.values.shape != expected.shape and (shard.values.numel() or expected.numel()):
        evidence.count(ErrorStats(0, share, 0.0, tolerance))
        found, wanted = tuple(shard.values.shape), tuple(expected.shape)
        message = f"{what}: shape {found}, where the reference's is {wanted}"
        evidence.require(False, message, location=_in_module(at, name))
        return math.inf
    actual = widened(shard.values)
    error = error_of(actual, expected, whole, scale)
    evidence.count(ErrorStats(expected.numel(), share, min(error, NO_NUMBER), tolerance))
    if error <= tolerance:
        evidence.require(True, what)
        return error
    message, hint = f"{what}: error {error:.1e}, limit {tolerance:.1e}", ""
    if actual.any():
        hint = _hint(actual, expected, tolerance)
    else:
        message += ", and every value is zero"
    evidence.require(False, message, hint, location=_in_module(at, name))
    return error


def compare_named(
    evidence: Evidence,
    what: str,
    shards: Mapping[str, Shard],
    reference: Mapping[str, Tensor],
    tolerance: float,
    elsewhere: Collection[str] = (),
    at: Location | None = None,
) -> dict[str, float]:
    """`what` has a `{}` for each name. A name on one side only is a mismatch. Returns the errors.

    `elsewhere` are the names that other ranks hold, and this one must not.
    """
    extra = [name for name in shards if name not in reference or name in elsewhere]
    evidence.require(bool(reference), f"{what.format('anything')}: the reference has none")
    evidence.require(
        not extra,
        f"{what.format(some_of(extra))}: not in the reference",
        "is it frozen in the plain model, or a tied weight that the plan has untied?",
        location=_in_module(at, extra[0]) if extra else None,
    )
    errors, scale = dict.fromkeys(extra, math.inf), scale_of(reference.values())
    for name, whole in reference.items():
        named = what.format(name)
        if name in shards:
            errors[name] = compare(evidence, named, shards[name], whole, tolerance, scale, at, name)
        elif not evidence.require(
            name in elsewhere, f"{named}: missing", location=_in_module(at, name)
        ):
            errors[name] = math.inf
    return errors


def nearest_factor(actual: Tensor, expected: Tensor) -> float:
    """By least squares."""
    return float((actual * expected).sum() / expected.square().sum())


def factor_between(actual: Tensor, expected: Tensor, tolerance: float) -> float | None:
    """The one factor by which all values differ, if there is such a one."""
    if actual.numel() < 2 or not expected.any():
        return None
    ratio = nearest_factor(actual, expected)
    distance = _norm(actual - expected)
    rest = max(1e-3 * distance, min(tolerance * _norm(actual), distance / 5))
    return ratio if _norm(actual - ratio * expected) < rest else None


def _in_module(at: Location | None, name: str) -> Location | None:
    return replace(at, module=module_of(name)) if at and name else at


def scale_of(fellows: Iterable[Tensor]) -> float:
    return max(filter(math.isfinite, (_size_of(whole)[0] for whole in fellows)), default=0.0)


def with_true_zeros(fellows: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For a reference in float32, whose rounding `error_of` would take for a value."""
    least = _ROUNDING_OF_FLOAT32 * scale_of(fellows.values())
    return {n: torch.zeros_like(t) if _size_of(t)[0] < least else t for n, t in fellows.items()}


def _size_of(whole: Tensor) -> tuple[float, float]:
    """The RMS value and the largest one. The reference never changes a tensor once it is made."""
    size: tuple[float, float] | None = vars(whole).get("_size")
    if size is None:
        count = whole.numel()
        size = (_norm(whole) / math.sqrt(count), _norm(whole, math.inf)) if count else (0.0, 0.0)
        vars(whole)["_size"] = size
    return size


def _norm(tensor: Tensor, order: float = 2) -> float:
    return float(torch.linalg.vector_norm(tensor, order))


def _hint(actual: Tensor, expected: Tensor, tolerance: float) -> str:
    if not actual.isfinite().all():
        return f"{int((~actual.isfinite()).sum())} of {actual.numel()} values are NaN or infinite"
    if (ratio := factor_between(actual, expected, tolerance)) is not None:
        question = ": is an average a sum?" if ratio > 1.5 else ""
        if 0 < ratio < 0.6:
            question = ": is a sum an average, or is it divided by too many ranks?"
        return f"every value is {ratio:#.3g} times the reference's{question}"
    worst = int((actual - expected).abs().argmax())
    found, wanted = actual.flatten()[worst], expected.flatten()[worst]
    return f"worst at element {worst} of this shard: {found:.8g}, where {wanted:.8g} is right"
