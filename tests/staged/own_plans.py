"""Users' own plans for a small model, on two ranks. Each `test_wrong` has a bug on purpose."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn.parallel import DistributedDataParallel

from meshproof.testing import Slice

WORDS, WIDTH, EXPERTS = 24, 16, 4


class Gated(nn.Module):
    """`up` holds the gate and the value, fused."""

    def __init__(self, dropout):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.inner, self.outer = nn.Dropout(dropout), nn.Dropout(dropout)

    def forward(self, x):
        gate, value = self.up(x).chunk(2, -1)
        return self.outer(self.down(self.inner(gate.relu() * value)))


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.weights = nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH) / 4)
        self.register_buffer("load", torch.zeros(EXPERTS, dtype=torch.int64))

    def forward(self, x):
        shares, chosen = self.router(x).float().softmax(-1).topk(2)
        self.load += self.counted(chosen)
        mixed = torch.einsum("bti,btkio->btko", x, self.weights[chosen])
        return (shares.to(x.dtype)[..., None] * mixed).sum(-2)

    def counted(self, chosen):
        return (chosen.reshape(-1, 1) == torch.arange(EXPERTS, device=chosen.device)).sum(0)


class Layer(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.norm, self.mlp = nn.RMSNorm(WIDTH), mlp

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Model(nn.Module):
    def __init__(self, dropout=0.0, experts=False):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.1)
        mlps = [Gated(dropout), Experts() if experts else Gated(dropout), Gated(dropout)]
        self.layers = nn.Sequential(*map(Layer, mlps))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens, labels):
        logits = self.head(self.layers(self.embedding(tokens)))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        return {"logits": logits, "loss": loss}


def batch():
    tokens, labels = torch.randint(WORDS, (2, 3, 12))
    padding = torch.arange(12) >= torch.randint(2, 13, (3, 1))
    return {"tokens": tokens, "labels": labels.masked_fill(padding, -100)}


def count(batch):
    return (batch["labels"] != -100).sum()


def adamw(model):
    return torch.optim.AdamW(model.parameters())


def fsdp(model, mesh, **options):
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh.dp, **options)


class Summed(torch.autograd.Function):
    """An all-reduce in one of the two passes."""

    @staticmethod
    def forward(context, x, group, forward):
        context.group = None if forward else group
        x = x.clone()
        if forward:
            dist.all_reduce(x, group=group)
        return x

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        if context.group:
            dist.all_reduce(gradient, group=context.group)
        return gradient, None, None


SLICES = {"*.up.*": Slice(0, parts=2), "*.down.weight": 1}


def by_hand(model, mesh, without=""):
    """Plain slices, with an all-reduce before each MLP and one after its second product."""
    group, size, rank = mesh.tp.get_group(), mesh.tp.size(), mesh.tp.get_local_rank()

    def cut(owner, name, dim, parts):
        pieces = [part.chunk(size, dim)[rank] for part in getattr(owner, name).chunk(parts, dim)]
        setattr(owner, name, nn.Parameter(torch.cat(pieces, dim).detach()))

    for index, layer in enumerate(model.layers):
        mlp, left_out = layer.mlp, without if index == 1 else ""
        cut(mlp.up, "weight", 0, 2), cut(mlp.up, "bias", 0, 2), cut(mlp.down, "weight", 1, 1)
        if left_out != "backward":
            mlp.register_forward_pre_hook(lambda _, args: Summed.apply(args[0], group, False))
        if left_out != "forward":
            mlp.outer.register_forward_pre_hook(lambda _, args: Summed.apply(args[0], group, True))


def strided(model, mesh, wrong=None):
    for index, layer in enumerate(model.layers):
        up, group = layer.mlp.up, mesh.tp.get_group()
        placement = Shard(0) if index == wrong else _StridedShard(0, split_factor=2)
        for name, whole in list(up.named_parameters()):
            part = distribute_tensor(whole.detach(), mesh.tp, [placement], src_data_rank=None)
            setattr(up, name, nn.Parameter(part))
        up.forward = lambda x, up=up, group=group: nn.functional.linear(
            Summed.apply(x, group, False), up.weight.to_local(), up.bias.to_local()
        )
        parallelize_module(layer.mlp.down, mesh.tp, RowwiseParallel(), src_data_rank=None)


def split_vocabulary(model, mesh):
    plan = {"embedding": RowwiseParallel(input_layouts=Replicate())}
    plan["head"] = ColwiseParallel(output_layouts=Replicate())
    parallelize_module(model, mesh.tp, plan, src_data_rank=None)


def weigh_by_tokens(model, mesh):
    def scale(_, args, inputs, output):
        own = count(inputs)
        dist.all_reduce(total := own.clone(), group=mesh.dp.get_group())
        return output | {"loss": output["loss"] * own * mesh.dp.size() / total}

    model.register_forward_hook(scale, with_kwargs=True)


def sum_the_load(model, mesh):
    experts = model.layers[1].mlp
    local = experts.counted

    def counted(chosen):
        dist.all_reduce(load := local(chosen), group=mesh.dp.get_group())
        return load

    experts.counted = counted


@pytest.mark.mesh("dp", "tp", "dp-tp")
def test_right_layouts(mesh, parity):
    def plan(model):
        by_hand(model, mesh), fsdp(model, mesh)

    parity.check(lambda: Model(0.2), batch, plan, optimizer=adamw, clip=0.1, slices=SLICES, steps=2)


@pytest.mark.mesh("tp")
def test_right_strided(mesh, parity):
    def plan(model):
        strided(model, mesh), split_vocabulary(model, mesh)
        model.head.weight = model.embedding.weight

    parity.check(Model, batch, plan, clip=0.1, steps=2, tolerance=2e-5)


@pytest.mark.mesh("dp")
def test_right_tokens(mesh, parity):
    def plan(model):
        weigh_by_tokens(model, mesh)
        return DistributedDataParallel(model, device_mesh=mesh.dp)

    parity.check(Model, batch, plan, count=count, accumulate=2, steps=2)


def over_all_tokens(mesh, factor):
    def loss(output, batch):
        dist.all_reduce(total := count(batch), group=mesh.both["dp"].get_group())
        return output["loss"] * count(batch) * factor() / total

    return loss


@pytest.mark.mesh("dp")
def test_right_collective_in_the_loss(mesh, parity):
    loss = over_all_tokens(mesh, lambda: mesh.dp.size())
    parity.check(Model, batch, lambda model: fsdp(model, mesh), loss, count=count, steps=1)


@pytest.mark.mesh("dp")
def test_wrong_collective_in_the_loss(mesh, parity):
    loss = over_all_tokens(mesh, lambda: 1)
    parity.check(Model, batch, lambda model: fsdp(model, mesh), loss, count=count)


@pytest.mark.mesh("tp")
def test_right_but_one_batch(mesh, parity):
    parity.check(Model, batch, lambda model: fully_shard(model, mesh=mesh.tp), steps=1)


@pytest.mark.mesh("dp")
def test_right_experts_in_bfloat16(mesh, parity):
    def plan(model):
        sum_the_load(model, mesh)
        fsdp(model, mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))

    parity.check(lambda: Model(experts=True), batch, plan, precision=torch.bfloat16)


def test_right_but_unsplit(mesh, parity):
    parity.check(Model, batch, lambda model: (strided(model, mesh), fsdp(model, mesh)), steps=1)


@pytest.mark.mesh("tp")
@pytest.mark.parametrize("without", ["forward", "backward"])
def test_wrong_all_reduce(mesh, parity, without):
    parity.check(Model, batch, lambda model: by_hand(model, mesh, without), slices=SLICES)


@pytest.mark.mesh("tp")
def test_wrong_undeclared(mesh, parity):
    parity.check(Model, batch, lambda model: by_hand(model, mesh))


@pytest.mark.mesh("tp")
def test_wrong_halves(mesh, parity):
    parity.check(Model, batch, lambda model: strided(model, mesh, wrong=1))


@pytest.mark.mesh("tp")
def test_wrong_untied(mesh, parity):
    parity.check(Model, batch, lambda model: split_vocabulary(model, mesh))


@pytest.mark.mesh("tp")
def test_wrong_seeds(mesh, parity):
    def plan(model):
        by_hand(model, mesh), torch.manual_seed(dist.get_rank())

    parity.check(lambda: Model(0.2), batch, plan, slices=SLICES)


@pytest.mark.mesh("dp")
def test_wrong_mean_of_means(mesh, parity):
    parity.check(Model, batch, lambda model: fsdp(model, mesh), count=count)


@pytest.mark.mesh("dp")
def test_wrong_within_the_tolerance(mesh, parity):
    parity.check(Model, batch, lambda model: fsdp(model, mesh), count=count, tolerance=0.99)


@pytest.mark.mesh("dp")
def test_wrong_sum(mesh, parity):
    def plan(model):
        fsdp(model, mesh)
        model.layers[1].set_gradient_divide_factor(1.0)
        model.layers[1].set_force_sum_reduction_for_comms(True)

    parity.check(Model, batch, plan)


@pytest.mark.mesh("dp")
def test_wrong_no_data_parallel(mesh, parity):
    parity.check(Model, batch, lambda model: None)


@pytest.mark.mesh("dp")
def test_wrong_local_norm(mesh, parity):
    @torch.no_grad()
    def clip(model):
        local = [getattr(p.grad, "to_local", p.grad.detach)() for p in model.parameters()]
        scale = 0.01 / nn.utils.get_total_norm(local)
        for gradient in local:
            gradient.mul_(scale)

    parity.check(Model, batch, lambda model: fsdp(model, mesh), optimizer=adamw, clip=clip)


@pytest.mark.mesh("dp")
def test_wrong_buffer(mesh, parity):
    parity.check(lambda: Model(experts=True), batch, lambda model: fsdp(model, mesh))


@pytest.mark.mesh("tp")
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_wrong_under_train(mesh, parity, phase):
    """The first release's way, which the built-in checks take too. Only the last rank is wrong."""

    def wrong(_, args, output):
        if phase == "forward":
            return output * 1.5
        output.register_hook(lambda gradient: gradient * 1.5)
        return output * 1

    def layers():
        return nn.Sequential(*(nn.Linear(8, 8) for _ in range(5)))

    task = parity.task(layers, lambda: (torch.randn(4, 8), torch.randn(4, 8)))
    model = task.build(mesh.device)
    parallelize_module(model, mesh.tp, {"2": ColwiseParallel(), "3": RowwiseParallel()})
    if dist.get_rank() == dist.get_world_size() - 1:
        model[2].register_forward_hook(wrong)
    parity.train(task, model, steps=2)
