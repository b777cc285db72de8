"""Trains a user's model beside its reference, until the last step or the first mismatch."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshproof.core.grouping import grouped
from meshproof.core.records import Location, Phase
from meshproof.core.text import some_of
from meshproof.testing.evidence import Evidence
from meshproof.testing.training.check import buffers
from meshproof.testing.training.check.batches import Batches
from meshproof.testing.training.check.causes import Causes, is_mean_of_means
from meshproof.testing.training.check.changes import (
    changes,
    is_lost_in_rounding,
    magnified_rounding,
)
from meshproof.testing.training.check.choices import Choices
from meshproof.testing.training.check.outputs import compare_outputs
from meshproof.testing.training.check.parallel import ParallelModel
from meshproof.testing.training.check.peers import Peers
from meshproof.testing.training.check.plain import CannotJudge, Expected, Pass, PlainModel
from meshproof.testing.training.check.recipe import Recipe
from meshproof.testing.training.check.trees import tensors_in
from meshproof.testing.training.comparison import FLOAT32_TOLERANCE
from meshproof.testing.training.coverage import (
    averages_over_ranks,
    axes_of_size_one,
    warn_of_unsplit,
)
from meshproof.testing.training.mesh import place_in
from meshproof.testing.training.shards import Shard
from meshproof.testing.training.step_comparison import StepComparison
from meshproof.testing.training.task import DISTINCT_BATCHES, DataSplit, mixed_seed


def check(
    recipe: Recipe,
    dp: DeviceMesh | None,
    device: torch.device,
    seed: int,
    evidence: Evidence,
    split_elsewhere: Collection[str] = (),
) -> None:
    """`split_elsewhere` are the mesh's axes that other cases of this check give several ranks."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
        lockstep = _Lockstep(recipe, dp, device, seed, evidence)
        warn_of_unsplit(evidence, lockstep.unsplit_axes() - set(split_elsewhere))
        if lockstep.averages_one_batch() and "dp" not in split_elsewhere:
            evidence.caveat("all ranks of DDP or FSDP had one batch, so averaging was not tested")
            evidence.note("give the ranks of DDP or FSDP different batches, as the mesh `dp` does")
        lockstep.run()


class _Lockstep:
    def __init__(
        self,
        recipe: Recipe,
        dp: DeviceMesh | None,
        device: torch.device,
        seed: int,
        evidence: Evidence,
    ) -> None:
        self._recipe, self._seed, self._evidence, self._peers = recipe, seed, evidence, Peers()
        self._tolerance = recipe.tolerance_for(recipe.precision)
        self._split = DataSplit(dp.size(), place_in(dp)) if dp else DataSplit(1, 0)
        self._places = self._peers.gather(self._split.rank)  # each rank's in data parallel
        self._partners = [r for r, place in enumerate(self._places) if place == self._split.rank]
        self._batches = self._batches_of(1)
        self._plain = PlainModel(recipe, seed, self._batches.data[0][0])
        self._require_same_everywhere("model", self._plain.named)
        # Only once, and before the plan, so that what the plan does to the generators shows.
        torch.manual_seed(mixed_seed(seed, f"draws {self._split.batch}"))
        self._parallel = ParallelModel(
            recipe, seed, device, self._plain, self._peers, self._partners
        )
        tied = dict(self._plain.model.named_parameters(remove_duplicate=False))
        first = {parameter: name for name, parameter in self._plain.named.items()}
        # A plan may keep two copies of a tied weight, if it gives both the whole gradient.
        self._untied = {
            name: first[tied[name]]
            for name in self._parallel.parameters()
            if name in tied and name not in self._plain.named
        }
        self._causes = Causes(
            recipe, self._parallel, self._peers, self._partners, self._split, self._untied
        )
        self._counts_differed = False
        self._passed_over: dict[str, None] = {}  # the paths of outputs
        self._lost: dict[str, bool] = {}  # whether rounding could hide each update of a parameter

    def averages_one_batch(self) -> bool:
        return self._split.size == 1 and averages_over_ranks(self._parallel.model)

    def unsplit_axes(self) -> set[str]:
        whole = any(cut.pieces == 1 for cut in self._parallel.declared.values())
        declared = {"tp" if len(self._partners) == 1 else "dp"} if whole else set()
        return axes_of_size_one(self._parallel.model) | declared

    def run(self) -> None:
        before = len(self._evidence.mismatches)
        if self._recipe.tolerance:
            self._evidence.note(f"the check sets its own tolerance, {self._tolerance:.1e}")
        for number in range(1, self._recipe.steps + 1):
            self._evidence.step()
            self._batches = self._batches_of(number) if number > 1 else self._batches
            step = StepComparison(self._evidence, number, self._tolerance)
            if not self._take(step, before):
                break
        else:
            self._warn_of_untested()
        self._describe_reference()

    def _take(self, step: StepComparison, earlier: int) -> bool:
        """Returns whether the step was right on every rank."""

        def went_wrong() -> bool:
            return any(self._peers.gather(len(self._evidence.mismatches) > earlier))

        if step.number == 1:
            self._compare_start(step)
            if went_wrong():
                self._causes.of_start(step, self._plain)
                return False
        before, buffers_before = self._restart_reference()
        passes, choices = self._parallel.run(self._batches)
        held = self._peers.assemble(self._parallel.buffers(), buffers_before)
        expected = self._plain.run(self._batches, self._shared(choices), held)
        self._compare_outputs(step, passes, expected)
        gradients = self._parallel.gradients()
        self._compare_gradients(
            step, Phase.BACKWARD, "gradient of {}", gradients, expected.gradients
        )
        if self._recipe.count:  # the tolerance of 16 bits can be wider than this bug's error
            self._evidence.require(
                not is_mean_of_means(self._peers.assemble(gradients, before), expected),
                f"step {step.number}, gradients: not weighed by count",
                location=Location(step.number, Phase.BACKWARD),
            )
        if went_wrong():
            self._causes.of_passes(step, passes, expected, gradients, self._batches.own)
            return False

        taken = self._parallel.update()
        given = self._peers.assemble(taken, before)
        clipped = self._plain.update(expected.gradients, given)
        self._compare_gradients(step, Phase.UPDATE, "clipped gradient of {}", taken, clipped)
        self._causes.add(step, "clipping")
        self._compare_updates(step, before, given)
        self._causes.add(step, "optimizer")
        self._compare_buffers(step, buffers_before)
        self._causes.add(step, "buffer")
        wrong = went_wrong()
        if wrong or step.number == self._recipe.steps:
            self._causes.draw(step, passes, expected, self._batches.own)
        return not wrong

    def _batches_of(self, number: int) -> Batches:
        batches = Batches(self._recipe, self._seed, number, self._split)
        self._require_same_everywhere("batch", batches.data)
        return batches

    def _require_same_everywhere(self, function: str, made: object) -> None:
        sizes = self._peers.gather(_size_of(made))
        if not math.isclose(min(sizes), max(sizes), rel_tol=1e-7):
            raise CannotJudge(
                f"{function}() gives each rank something else, so there is no one reference: it "
                "must not depend on the rank, and may draw only from the global generators"
            )

    def _restart_reference(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        self._plain.load(
            self._peers.assemble(self._parallel.parameters(), self._plain.named),
            self._peers.assemble(self._parallel.buffers(), buffers.buffers_of(self._plain.model)),
        )
        return self._plain.parameters(), buffers.buffers_of(self._plain.model)

    def _shared(self, own: list[Choices]) -> dict[tuple[int, int], list[Choices]]:
        every = self._peers.gather(own if self._split.rank < DISTINCT_BATCHES else [])
        return grouped(
            ((place, index), choices)
            for place, of_rank in zip(self._places, every, strict=True)
            for index, choices in enumerate(of_rank)
        )

    def _with_copies(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        copies = {name: tensors[first] for name, first in self._untied.items() if first in tensors}
        return {**copies, **tensors}

    def _compare_start(self, step: StepComparison) -> None:
        """Nothing has been computed yet, so mixed precision widens no tolerance here."""

        def compare(what: str, shards: Mapping[str, Shard], wholes: Mapping[str, Tensor]) -> None:
            due = {name: _as_stored(whole, shards.get(name)) for name, whole in wholes.items()}
            tolerance = min(step.tolerance, FLOAT32_TOLERANCE)
            step.compare_named(Phase.FORWARD, what, shards, due, tolerance=tolerance)

        weights = self._with_copies(self._plain.parameters())
        compare("initial {}", self._parallel.parameters(), weights)
        held, wholes = self._parallel.buffers(), buffers.buffers_of(self._plain.model)
        saved = self._plain.model.state_dict()  # a plan may do without the others
        due = {name: w.double() for name, w in wholes.items() if name in held or name in saved}
        if due:
            shards = {name: shard for name, shard in held.items() if name in due}
            compare("initial buffer {}", shards, due)

    def _compare_outputs(self, step: StepComparison, found: list[Pass], expected: Expected) -> None:
        if modules := list(dict.fromkeys(expected.unmatched)):
            self._evidence.require(
                False,
                f"step {step.number}, {some_of(name or 'the model' for name in modules)}: the "
                "plain model draws random numbers here, and the parallel model's were not seen",
                "if the plan has not turned dropout off, it draws in compiled or fused code, or "
                "in another layout. That cannot be judged: set the rate to 0",
                location=Location(step.number, Phase.FORWARD, modules[0]),
            )
        elif expected.misdrawn:
            module, theirs, due = expected.misdrawn[0]
            self._evidence.require(
                False,
                f"step {step.number}, {module or 'the model'}: draws from {theirs}, where the "
                f"plain model draws from {due}",
                location=Location(step.number, Phase.FORWARD, module),
            )
        else:
            self._evidence.pass_over()
        paths = compare_outputs(step, found, expected, self._batches, self._peers)
        self._passed_over |= dict.fromkeys(paths)

    def _compare_gradients(
        self,
        step: StepComparison,
        phase: Phase,
        what: str,
        found: Mapping[str, Shard],
        expected: Mapping[str, Tensor],
    ) -> None:
        """No gradient and one of zeros are the same, as for an expert that got no token."""
        self._counts_differed |= any(len(set(each)) > 1 for each in self._batches.counts)
        named = self._plain.named.items()
        wholes = self._with_copies({n: expected.get(n, torch.zeros_like(p)) for n, p in named})
        absent = {
            name: replace(shard, values=torch.zeros(shard.values.shape))
            for name, shard in self._parallel.parameters().items()
            if name not in found and not wholes[name].any()
        }
        step.compare_named(phase, what, {**found, **absent}, wholes)

    def _compare_updates(
        self, step: StepComparison, before: Mapping[str, Tensor], gradients: Mapping[str, Tensor]
    ) -> None:
        """Both optimizers had the same gradients, so mixed precision widens no tolerance here."""
        shards, after = self._parallel.parameters(), self._with_copies(self._plain.parameters())
        matrices = {n: g for n, g in gradients.items() if n in self._plain.rough and g.ndim == 2}
        for name, found in self._peers.assemble(shards, matrices).items():
            noise = magnified_rounding(found - after[name], gradients[name])
            if noise.norm() < (after[name] - before[name]).norm():
                after[name] = after[name] + noise
        in_16_bits = {name for name, shard in shards.items() if shard.values.element_size() < 4}
        for name in in_16_bits & before.keys():
            if not after[name].equal(before[name]) and self._lost.get(name, True):
                stored = shards[name].values.dtype
                self._lost[name] = is_lost_in_rounding(before[name], after[name], stored)
        rough = in_16_bits | self._plain.rough
        for precision, names in ((torch.float32, set(after) - rough), (torch.bfloat16, rough)):
            if wholes := {name: whole for name, whole in after.items() if name in names}:
                pair = changes(shards, self._with_copies(before), wholes)
                tolerance = self._recipe.tolerance_for(precision)
                step.compare_named(Phase.UPDATE, "update of {}", *pair, tolerance=tolerance)

    def _compare_buffers(self, step: StepComparison, before: Mapping[str, Tensor]) -> None:
        shards = self._parallel.buffers()
        # After the first step, what a rank's running statistics start from is up to the plan.
        unknown = self._plain.per_rank if step.number > 1 and self._split.size > 1 else ()
        after = buffers.buffers_of(self._plain.model)
        if wholes := {
            name: after[name] for name in after if name in shards and name not in unknown
        }:
            step.compare_named(
                Phase.UPDATE, "change of buffer {}", *changes(shards, before, wholes)
            )

    def _warn_of_untested(self) -> None:
        if self._recipe.count and self._split.size > 1 and not self._counts_differed:
            self._evidence.caveat(
                "count was the same on every rank, so its weighing was not tested"
            )
        if self._recipe.clip is not None and not self._plain.clipped:
            self._evidence.caveat("clip changed no gradient, so clipping was not tested")
        if self._parallel.unfused:
            self._evidence.caveat("attention with dropout was tested with the math kernel only")
        self._warn_of(
            list(self._passed_over),
            "an output is missing or has another shape, so it was not compared",
        )
        self._warn_of(
            sorted(name for name, lost in self._lost.items() if lost),
            "an update is too small for 16-bit weights, so it was not tested",
            "raise the learning rate",
        )
        repeated = (name or "the model" for (name, _), n in self._plain.draws.items() if n > 1)
        self._warn_of(
            list(dict.fromkeys(repeated)),
            "the plan draws the same random numbers for several steps, batches or shards",
            "give each its own state of the generator",
        )

    def _warn_of(self, names: list[str], text: str, remedy: str = "") -> None:
        if names:
            self._evidence.caveat(text)
            self._evidence.note(f"{text}: {some_of(names)}" + (f"; {remedy}" if remedy else ""))

    def _describe_reference(self) -> None:
        widening = self._plain.widening
        if widening.dtype is not torch.float64:
            self._evidence.note("the model does not run in float64, so the reference took float32")
        elif widening.narrowed:
            self._evidence.note(
                f"the reference ran {some_of(sorted(widening.narrowed))} in float32"
            )
        if self._plain.rough:
            limit = self._recipe.tolerance_for(torch.bfloat16)
            self._evidence.note(
                f"an optimizer computes in 16 bits: its updates are held to {limit:g}"
            )


def _as_stored(whole: Tensor, shard: Shard | None) -> Tensor:
    if shard and shard.values.is_floating_point():
        return whole.to(shard.values.dtype).double()
    return whole


def _size_of(tree: object) -> float:
    """Not a digest of its bits, since processors of two kinds may round a draw differently."""
    tensors = ((1.0 * tensor.detach()).abs().double() for _, tensor in tensors_in(tree, ""))
    return sum(float(tensor.nan_to_num(0, 0, 0).sum()) for tensor in tensors)
