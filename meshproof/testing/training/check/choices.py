"""Random numbers and discrete choices, which the reference takes over from the parallel model.

Rounding can put a value on the other side of ReLU's kink, or send a token to another expert. The
reference follows only where its own values are a near tie, so a choice that is wrong still shows.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshproof.testing import torch_private
from meshproof.testing.training.shards import Shard, is_pending_sum, shard_of
from meshproof.testing.training.trace import Tracer

_DRAWS = {
    *("bernoulli", "bernoulli_", "native_dropout", "multinomial", "randperm", "exponential_"),
    *("uniform_", "normal_", "rand", "rand_like", "randn", "randn_like", "randint", "randint_like"),
}
_KINKS_AT_ZERO = {"relu", "leaky_relu", "_prelu_kernel", "abs"}
_KINKS_AT_BOUNDS = {"hardtanh", "clamp", "clamp_min", "clamp_max"}
# By the place of `dim` among the arguments, and its default.
_SELECTIONS = {
    **{"topk": (2, -1), "sort": (1, -1)},
    **dict.fromkeys(("max", "min", "argmax", "argmin"), (1, None)),
}
_POOL = "max_pool2d_with_indices"
_LEAST_AGREEING = 0.75  # with fewer, the parallel model holds its values in another order
_FEWEST_TELLING = 16  # values off the median. With fewer, two draws may be equal by chance
_DISTRIBUTIONS = {"rand": "uniform", "randn": "normal"}


class Key(NamedTuple):
    module: str
    kind: str
    number: int


@dataclass(frozen=True)
class _Draw(Shard):
    distribution: str = ""


Choices = dict[Key, Shard]


class _Observer:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._counts: Counter[tuple[str, str]] = Counter()
        self.in_forward = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """For both passes, since torch must recompute with the same operators."""
        with torch_private.dispatching(self._run):
            yield

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(op, "overloadpacket", op).__name__
        if name in _DRAWS:
            result = op(*args, **kwargs)
            numbers = result[1] if name == "native_dropout" else result
            self._drawn(numbers, _distribution(name, [*args, *kwargs.values()]))
            return result
        if not (args and isinstance(args[0], Tensor) and args[0].is_floating_point()):
            return op(*args, **kwargs)
        for bound in _kinks(name.removesuffix("_"), args):
            self._kinked(args[0], bound)
        result = op(*args, **kwargs)
        if name == _POOL:
            self._selected(args[0].flatten(-2), -1, *result)
        elif name in _SELECTIONS:
            place, default = _SELECTIONS[name]
            dim = args[place] if len(args) > place else kwargs.get("dim", default)
            if isinstance(dim, int) and args[0].ndim:
                self._selected(args[0], dim, *((None, result) if "arg" in name else result))
        return result

    def _key(self, kind: str) -> Key:
        running = self._tracer.trace.running
        module = running[-1].module if running else ""
        self._counts[module, kind] += 1
        return Key(module, kind, self._counts[module, kind])

    def _drawn(self, numbers: Tensor, distribution: str) -> None:
        raise NotImplementedError

    def _kinked(self, values: Tensor, bound: float) -> None:
        raise NotImplementedError

    def _selected(self, among: Tensor, dim: int, values: Tensor | None, indices: Tensor) -> None:
        raise NotImplementedError


class Recorder(_Observer):
    """Notes the choices of one forward pass, and changes none."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer)
        self.choices: Choices = {}

    def _drawn(self, numbers: Tensor, distribution: str) -> None:
        if self.in_forward:
            shard = self._local(numbers)
            self._keep("draw", shard and _Draw(shard.values, shard.cuts, distribution))

    def _kinked(self, values: Tensor, bound: float) -> None:
        if self.in_forward:
            shard = self._local(values)
            sides = shard and Shard((shard.values - bound).sign().to(torch.int8), shard.cuts)
            self._keep("kink", sides)

    def _selected(self, among: Tensor, dim: int, values: Tensor | None, indices: Tensor) -> None:
        if self.in_forward:
            self._keep("selection", self._local(indices))

    def _local(self, tensor: Tensor) -> Shard | None:
        if is_pending_sum(tensor):
            return None
        shard = shard_of(tensor)
        return Shard(shard.values.detach().to("cpu", copy=True), shard.cuts)

    def _keep(self, kind: str, shard: Shard | None) -> None:
        key = self._key(kind)
        if shard:
            self.choices[key] = shard


class Replay(_Observer):
    """Has one pass of the reference follow the ranks that had its batch."""

    def __init__(self, tracer: Tracer, ranks: Sequence[Choices], tolerance: float) -> None:
        super().__init__(tracer)
        self._ranks, self._tolerance = ranks, tolerance
        self._followed: dict[tuple[str, torch.Size, str], Tensor | None] = {}
        self.unmatched: list[str] = []  # modules whose random numbers the ranks did not show
        self.disputed: list[str] = []  # modules in which replicas drew different ones
        self.misdrawn: list[tuple[str, str, str]] = []  # a module, its distribution, the right one
        self.draws: list[tuple[str, float]] = []  # a module, and the digest of a distinct piece

    def _drawn(self, numbers: Tensor, distribution: str) -> None:
        if (theirs := self._theirs("draw", numbers, numbers.shape, distribution)) is not None:
            numbers.copy_(theirs)

    def _kinked(self, values: Tensor, bound: float) -> None:
        sides = self._theirs("kink", values, values.shape)
        if sides is not None:
            differs = (values - bound).sign() != sides
            near = (values - bound).abs() <= self._tolerance * _typical(values)
            if (differs & near).any() and differs.double().mean() <= 1 - _LEAST_AGREEING:
                least = torch.finfo(values.dtype).eps * max(abs(bound), 1e-20)
                # In place, since the backward pass reads the input again.
                values[differs & near] = (bound + sides.to(values.dtype) * least)[differs & near]

    def _selected(self, among: Tensor, dim: int, values: Tensor | None, indices: Tensor) -> None:
        theirs = self._theirs("selection", among, indices.shape)
        if theirs is None or not theirs.numel() or theirs.max() >= among.size(dim):
            return
        own = _beside(indices, among, dim)
        theirs = theirs.reshape(own.shape)
        mine, others = among.gather(dim, own), among.gather(dim, theirs)
        gap = mine.sort(dim).values - others.sort(dim).values  # a top k may come in any order
        spread = _typical(among - among.nan_to_num(0, 0, 0).mean(dim, keepdim=True))
        near = ~(gap.abs() > self._tolerance * (spread + mine.abs() / 16))
        if near.double().mean() >= _LEAST_AGREEING:
            # One token's experts stand or fall together. Each window of a pooling is its own.
            follow = near if indices.ndim > among.ndim else near.all(dim, keepdim=True)
            indices.copy_(torch.where(follow, theirs, own).view(indices.shape))
            if values is not None:
                values.copy_(torch.where(follow, others, mine).view(values.shape))

    def _theirs(self, kind: str, own: Tensor, shape: torch.Size, due: str = "") -> Tensor | None:
        """A recomputation is known by having the same values as before."""
        seen = kind, own.shape, _digest(own).hex()
        if self.in_forward:
            key = self._key(kind)
            pieces = [choices[key] for choices in self._ranks if key in choices]
            self._followed[seen] = whole = _joined(pieces, shape)
            if kind == "draw" and whole is None:
                self.unmatched.append(key.module)
            elif kind == "draw":
                self._examine(key.module, pieces, shape, due)
        return self._followed.get(seen)

    def _examine(self, module: str, pieces: Sequence[Shard], shape: torch.Size, due: str) -> None:
        if _disagree(pieces, shape):
            self.disputed.append(module)
        found = (piece.distribution for piece in pieces if isinstance(piece, _Draw))
        self.misdrawn += [(module, each, due) for each in found if each != due]
        if pieces[0].cuts or pieces[0].values.numel() == shape.numel():  # there may be replicas
            pieces = list({piece.cuts: piece for piece in pieces}.values())
        self.draws += [(module, _digest(each.values)) for each in pieces if _tells(each.values)]


def _distribution(name: str, arguments: Sequence[Any]) -> str:
    """The same for the operators that different devices choose."""
    numbers = [each for each in arguments if type(each) in (int, float)]
    if name == "native_dropout":
        name, numbers = "bernoulli", [1 - numbers[0]]
    elif name == "bernoulli_" and len(arguments) == 1:
        numbers = [0.5]  # torch leaves out a default
    name = name.removesuffix("_").removesuffix("_like")
    return f"{_DISTRIBUTIONS.get(name, name)}({', '.join(f'{each:.9g}' for each in numbers)})"


def _digest(values: Tensor) -> float:
    weights = torch.arange(1, values.numel() + 1, dtype=torch.float64).sqrt()
    return float((values.flatten().double().nan_to_num(0, 0, 0) * weights).sum())


def _tells(values: Tensor) -> bool:
    if values.numel() <= _FEWEST_TELLING:
        return False
    return int((values != values.flatten().double().median()).sum()) >= _FEWEST_TELLING


def _kinks(name: str, args: tuple[Any, ...]) -> list[float]:
    if name in _KINKS_AT_ZERO:
        return [0.0]
    bounds = args[1:3] if name in _KINKS_AT_BOUNDS else ()
    return [bound for bound in bounds if isinstance(bound, int | float)]


def _beside(indices: Tensor, among: Tensor, dim: int) -> Tensor:
    """With as many dimensions as `gather` needs."""
    if indices.ndim > among.ndim:
        return indices.flatten(-2)
    return indices if indices.ndim == among.ndim else indices.unsqueeze(dim)


def _typical(values: Tensor) -> float:
    """The median size, which masked values do not move."""
    sizes = values[values.isfinite() & (values != 0)].abs()
    return float(sizes.median()) if sizes.numel() else 0.0


def _joined(pieces: Sequence[Shard], shape: torch.Size) -> Tensor | None:
    """Plain pieces are taken to lie side by side, in the order of their ranks."""
    if not pieces:
        return None
    first = pieces[0].values
    if pieces[0].cuts:
        whole = first.new_zeros(shape.numel())
        for piece in pieces:
            if (places := piece.places_in(shape)) is None:
                return None
            whole[places] = piece.values.flatten()
        return whole.view(shape)
    if first.numel() == shape.numel():
        return first.reshape(shape)
    for dim in range(first.ndim):
        with contextlib.suppress(RuntimeError):  # the pieces do not fit together that way
            if (whole := torch.cat([piece.values for piece in pieces], dim)).shape == shape:
                return whole
    return None


def _disagree(pieces: Sequence[Shard], shape: torch.Size) -> bool:
    replicas = [piece.values for piece in pieces if piece.values.shape == shape]
    return any(not each.equal(replicas[0]) for each in replicas)
