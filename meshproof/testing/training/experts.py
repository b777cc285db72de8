"""A mixture of experts, and its expert-parallel plan."""

import math

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from meshproof.testing.torch_private import all_to_all

PER_RANK = 3
_NEVER = -20.0  # a router's bias that no score makes up for


class MixtureOfExperts(nn.Module):
    """A token goes to each expert whose score is positive, with the score's square as its gate.

    So a choice that rounding turns round has a gate of almost zero, and changes neither output nor
    gradient. Under top-k, a near tie would fail a healthy device. The last `idle` get no token.
    """

    def __init__(self, width: int, hidden: int, count: int, idle: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, count)
        nn.init.normal_(self.router.weight, std=1 / math.sqrt(width))
        with torch.no_grad():
            self.router.bias.copy_(torch.linspace(0.5, -1, count))  # some are more popular
            self.router.bias[count - idle :] = _NEVER
        self.experts: Experts | ParallelExperts = Experts(width, hidden, count)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, -2)
        gates = self.router(tokens).relu().square()
        return self.experts(tokens, gates).view_as(x)  # type: ignore[no-any-return]


class Experts(nn.Module):
    """Every expert takes every token, so that the reference shares no routing with the plan."""

    def __init__(self, width: int, hidden: int, count: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.randn(count, width, hidden) / math.sqrt(width))
        self.down = nn.Parameter(torch.randn(count, hidden, width) / math.sqrt(count * hidden))

    def forward(self, tokens: Tensor, gates: Tensor) -> Tensor:
        hidden = nn.functional.gelu(tokens @ self.up)
        return torch.einsum("te,eth,ehw->tw", gates, hidden, self.down)


class ParallelExperts(nn.Module):
    """Each rank of the mesh's first axis holds some experts, and TP cuts their hidden dimension."""

    def __init__(self, plain: Experts, mesh: DeviceMesh) -> None:
        super().__init__()
        self._group, self._tp = mesh.get_group(0), mesh["tp"]
        self.up, self.down = (
            nn.Parameter(distribute_tensor(whole, mesh, [Shard(0), Shard(dim)], src_data_rank=None))
            for whole, dim in ((plain.up.detach(), 2), (plain.down.detach(), 1))
        )

    def forward(self, tokens: Tensor, gates: Tensor) -> Tensor:
        tokens, gates = self._into_tp(tokens), self._into_tp(gates)
        expert, token = gates.T.nonzero(as_tuple=True)  # in the order of the experts
        counts_out = (gates != 0).sum(0).view(self._group.size(), PER_RANK)
        counts_in = torch.empty_like(counts_out)
        dist.all_to_all_single(counts_in, counts_out, group=self._group)
        sizes_out, sizes_in = counts_out.sum(1).tolist(), counts_in.sum(1).tolist()

        arrived = all_to_all(tokens[token], sizes_in, sizes_out, self._group)
        answers = all_to_all(self.compute(arrived, counts_in), sizes_out, sizes_in, self._group)
        part = torch.zeros_like(tokens).index_add(0, token, answers * gates[token, expert, None])
        return DTensor.from_local(part, self._tp, [Partial()]).full_tensor()

    def compute(self, arrived: Tensor, counts: Tensor) -> Tensor:
        """`counts` has a row for each sender, and a column for each of this rank's experts."""
        experts = torch.arange(counts.numel(), device=counts.device) % PER_RANK
        order = experts.repeat_interleave(counts.flatten()).argsort(stable=True)
        groups = arrived[order].split(counts.sum(0).tolist())
        every = zip(groups, self._own(self.up), self._own(self.down), strict=True)
        answers = [nn.functional.gelu(rows @ up) @ down for rows, up, down in every]
        return torch.cat(answers)[order.argsort()]

    def averaged(self, gradient: Tensor) -> Tensor:
        """An expert's gradient is the sum over all that send to it."""
        return gradient / self._group.size()

    def _own(self, weight: Tensor) -> Tensor:
        assert isinstance(weight, DTensor)
        local = weight.to_local()
        if local.requires_grad:
            local.register_hook(self.averaged)
        return local

    def _into_tp(self, tensor: Tensor) -> Tensor:
        """Its gradient is added up over TP's ranks."""
        whole = DTensor.from_local(tensor, self._tp, [Replicate()])
        return whole.to_local(grad_placements=[Partial()])


def split_experts(model: nn.Module, mesh: DeviceMesh) -> list[nn.Module]:
    """`mesh` is the experts' axis by TP. Returns the modules that now differ along the first."""
    every = [module for module in model.modules() if isinstance(module, MixtureOfExperts)]
    for mixture in every:
        assert isinstance(mixture.experts, Experts)
        mixture.experts = ParallelExperts(mixture.experts, mesh)
    return [mixture.experts for mixture in every]
