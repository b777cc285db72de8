"""A user's model under its plan, on this rank."""

import contextlib
import fnmatch
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from meshproof.testing.training.check.batches import Batches
from meshproof.testing.training.check.choices import Choices, Recorder
from meshproof.testing.training.check.peers import Peers
from meshproof.testing.training.check.plain import Pass, PlainModel, outputs_of
from meshproof.testing.training.check.recipe import Recipe, Slice, step_first
from meshproof.testing.training.check.trees import mapped
from meshproof.testing.training.comparison import widened
from meshproof.testing.training.mesh import place_in
from meshproof.testing.training.reference import clipping_factor
from meshproof.testing.training.shards import Chunk, LocalShards, Shard, plain_buffers, shard_of
from meshproof.testing.training.trace import Tracer


class ParallelModel:
    """`partners` are the ranks that share this one's batch, itself among them."""

    def __init__(
        self,
        recipe: Recipe,
        seed: int,
        device: torch.device,
        plain: PlainModel,
        peers: Peers,
        partners: Sequence[int],
    ) -> None:
        self._recipe, self._device, self._plain, self._peers = recipe, device, plain, peers
        built = recipe.build(seed)
        if not set(built.parameters()).isdisjoint(plain.named.values()):
            raise ValueError("model() gave the same parameters twice: build a new model each time")
        made = recipe.parallelize(built.to(device))
        # A one-line plan may return the last submodule that it has changed.
        replaced = isinstance(made, nn.Module) and made not in set(built.modules())
        self.model = made if replaced and isinstance(made, nn.Module) else built
        self._holdings = LocalShards(self.model)
        self._optimizers = recipe.optimizers(self.model)
        names = [*self._holdings.parameters(), *plain_buffers(self.model)]
        self.declared = _declared(recipe.slices or {}, names, partners, peers.rank)
        # Fused attention keeps its dropout mask to itself.
        self.unfused = plain.widening.drops_attention and device.type != "cpu"

    def parameters(self) -> dict[str, Shard]:
        return self._placed(self._holdings.parameters())

    def gradients(self) -> dict[str, Shard]:
        return self._placed(self._holdings.of(_dense_gradient))

    def buffers(self) -> dict[str, Shard]:
        named = plain_buffers(self.model).items()
        return self._placed({name: shard_of(each) for name, each in named if not each.is_complex()})

    def dtensors(self) -> dict[str, DTensor]:
        named = self._holdings.described().items()
        return {name: parameter for name, parameter in named if isinstance(parameter, DTensor)}

    def run(self, batches: Batches) -> tuple[list[Pass], list[Choices]]:
        for parameter in self._holdings.trained():
            parameter.grad = None
        passes, choices = [], []
        with Tracer(self.model, copies=True) as tracer:
            for index, microbatch in enumerate(batches.data):
                data = mapped(microbatch[batches.own], lambda t: t.to(self._device, copy=True))
                recorder = Recorder(tracer)
                with contextlib.ExitStack() as modes:
                    if self._plain.makes_choices:
                        modes.enter_context(recorder.watching())
                    if self.unfused:
                        modes.enter_context(sdpa_kernel(SDPBackend.MATH))
                    with tracer.forward_pass() as trace:
                        output = self._plain.feed(self.model, data)
                        loss = self._recipe.loss(output, data)
                    passes.append(Pass(outputs_of(output, loss), trace))
                    recorder.in_forward = False
                    (batches.own_weight * batches.share_of_microbatch(index) * loss).backward()
                choices.append(recorder.choices)
        return passes, choices

    def update(self) -> dict[str, Shard]:
        """Returns the gradients as the optimizer got them."""
        taken: dict[str, Shard] = {}

        def take() -> None:
            for name, shard in self.gradients().items():
                taken[name] = replace(shard, values=widened(shard.values).clone())

        if callable(clip := self._recipe.clip):
            clip(self.model)
        elif clip:
            self._clip(clip)
        first, *others = self._optimizers
        step_first(first, take)
        for optimizer in others:
            optimizer.step()
        return taken

    @torch.no_grad()
    def _clip(self, max_norm: float) -> None:
        """As `clip_grad_norm_` does, which refuses gradients that lie on different meshes."""
        by_mesh: dict[object, list[Tensor]] = defaultdict(list)
        others = self.gradients()  # in the end, those whose layout torch does not know
        for name, parameter in self._holdings.described().items():
            if parameter.grad is not None and name in self._plain.named.keys() - self.declared:
                by_mesh[getattr(parameter, "device_mesh", None)].append(parameter.grad)
                del others[name]
        norms = [shard_of(nn.utils.get_total_norm(each)).values for each in by_mesh.values()]
        norms += self._peers.assemble(others, self._plain.named).values()
        norm = sum(float(widened(each).square().sum()) for each in norms) ** 0.5
        for parameter in self._holdings.trained():
            if parameter.grad is not None:
                parameter.grad.mul_(clipping_factor(norm, max_norm))

    def _placed(self, shards: Mapping[str, Shard]) -> dict[str, Shard]:
        return {
            name: replace(shard, cuts=(self.declared[name], *shard.cuts))
            if name in self.declared
            else shard
            for name, shard in shards.items()
        }


def _dense_gradient(parameter: nn.Parameter) -> Tensor | None:
    gradient = parameter.grad
    return gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient


def _declared(
    slices: Mapping[str, int | Slice], names: Sequence[str], partners: Sequence[int], rank: int
) -> dict[str, Chunk]:
    cuts: dict[str, Chunk] = {}
    for pattern, given in slices.items():
        if not isinstance(given, int | Slice):
            raise TypeError(f"slices[{pattern!r}] takes a dimension or a Slice, not {given!r}")
        how = Slice(given) if isinstance(given, int) else given
        place = (len(partners), partners.index(rank))
        place = (how.mesh.size(), place_in(how.mesh)) if how.mesh else place
        if not (matches := fnmatch.filter(names, pattern)):
            raise ValueError(
                f"slices[{pattern!r}] matches no parameter or buffer: their names are like "
                f"{names[len(names) // 2]!r}, and * stands for any text"
            )
        cuts |= dict.fromkeys(matches, Chunk(how.dim, *place, how.parts))
    return cuts
