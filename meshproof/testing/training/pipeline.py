"""Cuts a model into a pipeline's stages, and takes them through one of torch's schedules."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import (
    PipelineScheduleMulti,
    ScheduleDualPipeV,
    ScheduleZBVZeroBubble,
)

from meshproof.testing import devices, torch_private
from meshproof.testing.training.mesh import Mesh2D
from meshproof.testing.training.parity import Step, Training

_V_SHAPED = (ScheduleZBVZeroBubble, ScheduleDualPipeV)


class Pipeline:
    """This rank has one stage, or two where the schedule takes several."""

    def __init__(self, mesh: Mesh2D, order: type[Any]) -> None:
        pp = mesh.both["pp"]
        place, ranks = pp.get_local_rank(), pp.size()
        self._order, self._device, self._group = order, mesh.device, pp.get_group()
        self._own = [place]
        if issubclass(order, PipelineScheduleMulti):
            self._own.append(2 * ranks - 1 - place if order in _V_SHAPED else ranks + place)
        self.stages = ranks * len(self._own)
        self.microbatches = max(self.stages, ranks + 1)
        self._elsewhere: set[str] = set()

    def cut(self, model: nn.Module) -> list[nn.Sequential]:
        """Returns this rank's stages, and removes all else. Each stage is one of `model.blocks`.

        What comes before the blocks goes to the first stage, and what follows to the last.
        """
        names = [name for name, _ in model.named_children()]
        at, before = names.index("blocks"), dict(model.named_parameters())
        parts = [[f"blocks.{index}"] for index in range(self.stages)]
        parts[0] = names[:at] + parts[0]
        parts[-1] += names[at + 1 :]
        for index in set(range(self.stages)) - set(self._own):
            for name in parts[index]:
                model.set_submodule(name, nn.Identity())
        self._elsewhere = before.keys() - dict(model.named_parameters()).keys()
        return [nn.Sequential(*map(model.get_submodule, parts[index])) for index in self._own]

    def start(
        self,
        training: Training,
        modules: Sequence[nn.Module],
        loss_scale: float = 1,
        between: Tensor | None = None,
        **options: bool,
    ) -> None:
        """`modules` are the stages, as they were wrapped, and `options` go to the schedule.

        `between` is like every stage's input and output. Without it, torch finds those out.
        """
        training.elsewhere, self._evidence = self._elsewhere, training.evidence
        stages = []
        for module, index in zip(modules, self._own, strict=True):
            like: dict[str, Any] = {}
            if between is not None:
                like["input_args"] = between.detach().requires_grad_(index > 0)
                like["output_args"] = between.detach().requires_grad_()
            stages.append(
                PipelineStage(module, index, self.stages, self._device, group=self._group, **like)
            )
            torch_private.greet_only_other_ranks(stages[-1])
        devices.meet(self._group, self._device)  # NCCL needs all ranks in a group's first call
        given = stages if len(stages) > 1 else stages[0]

        def loss(output: Tensor, targets: Tensor) -> Tensor:
            return loss_scale * training.weighted_loss(output, targets)

        self._schedule = self._order(given, self.microbatches, loss_fn=loss, **options)

    def run(self, step: Step, rows: slice = slice(None)) -> None:
        """Both passes of all microbatches. The last stage compares the output."""
        inputs, is_last = (
            [step.inputs[rows].contiguous()] * (0 in self._own),
            self.stages - 1 in self._own,
        )
        output = self._schedule.step(*inputs, target=step.targets[rows] if is_last else None)
        if is_last:
            step.compare("output", output, step.expected.output[rows])
        else:
            self._evidence.pass_over()
