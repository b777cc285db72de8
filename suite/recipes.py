"""What real training does on top of FSDP2 and tensor parallel."""

from dataclasses import replace
from functools import partial
from typing import cast

import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import loss_parallel
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import create_selective_checkpoint_contexts

from meshproof.core.records import Phase
from meshproof.testing import Evidence, Mesh2D, Parity, devices
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.torch_private import (
    recomputed,
    replicate_with_ddp,
    replicate_with_fsdp,
    seed_dtensors,
)
from meshproof.testing.training import float8, known, layouts
from meshproof.testing.training.mlp import DROPOUT, split_mlp
from meshproof.testing.training.models import Models, blocks_of
from meshproof.testing.training.shards import shard_of
from meshproof.testing.training.task import adamw
from meshproof.testing.training.transformer import split_transformer
from meshproof.testing.training.wrapping import fsdp2_mlp, fsdp2_transformer, shard_by_block, tp_mlp


def test_gradient_accumulation(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence
) -> None:
    """Three microbatches, reduced only after the last, give the whole batch's gradients."""
    task = models.mlp(rows=12)
    model = tp_mlp(task, mesh)
    sharded = shard_by_block(model, mesh.dp)

    training = parity.start(task, model)
    for step in training.steps(3):
        training.optimizer.zero_grad()
        for index, (x, y) in enumerate(
            zip(step.inputs.chunk(3), step.targets.chunk(3), strict=True)
        ):
            early = training.holdings.gradients()
            evidence.require(not early, "gradients were reduced while their sync was off")
            sharded.set_requires_gradient_sync(index == 2)
            (training.weighted_loss(model(x), y) / 3).backward()
        step.update()


@pytest.mark.smoke
@pytest.mark.beyond_gloo
def test_gradient_clipping(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence
) -> None:
    """The norm is that of all shards of all gradients, and the clip bites."""
    max_norm = 0.05
    task = replace(models.transformer(layers=1), max_norm=max_norm)
    model = fsdp2_transformer(task, mesh)

    for step in parity.start(task, model).steps(2):
        step.forward().backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), max_norm)
        step.compare("global norm", norm, step.expected.norm, Phase.UPDATE)
        evidence.require(float(step.expected.norm) > 2 * max_norm, "the clip does not bite")
        step.update()


@pytest.mark.parametrize("reduce", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.beyond_gloo
def test_mixed_precision(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence, reduce: torch.dtype
) -> None:
    """The model computes in bfloat16, while its shards stay in float32."""
    if reduce is torch.bfloat16 and mesh.dp.size() > 32:
        pytest.skip("a sum over more than 32 ranks in bfloat16 loses too many digits to judge")
    task = models.transformer(layers=1)
    model = task.build(mesh.device)
    split_transformer(model, mesh.tp)
    shard_by_block(model, mesh.dp, mp_policy=MixedPrecisionPolicy(torch.bfloat16, reduce))
    norm = model.get_submodule("norm")
    sharded = norm.get_parameter("bias")

    def inspect(
        *_: object,
    ) -> None:  # one step moves weights by less than the tolerance, so be exact
        own = shard_of(sharded)
        used = own.slice_of(shard_of(norm.get_parameter("bias")).values)
        evidence.require(used.dtype is torch.bfloat16, f"the model computes in {used.dtype}")
        evidence.require(own.values.dtype is torch.float32, f"shards are {own.values.dtype}")
        current = used.bfloat16().equal(own.values.bfloat16())
        evidence.require(current, "the gathered norm.bias is not the one that its shards hold")

    norm.register_forward_hook(inspect)
    parity.train(task, model, steps=2, precision=torch.bfloat16)


@pytest.mark.beyond_gloo
def test_loss_parallel(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Cross entropy over logits that stay sharded by vocabulary."""
    task = models.transformer(layers=1)
    model = fsdp2_transformer(task, mesh, shard_logits=True)

    for step in parity.start(task, model).steps(2):
        with loss_parallel():
            step.forward().backward()
        step.update()


@pytest.mark.beyond_gloo
def test_meta_device_init(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """A model that is sharded before it has memory trains the same, and its weights stay tied."""
    task = models.transformer(layers=1)
    with torch.device("meta"):
        model = task.model()
    split_transformer(model, mesh.tp)
    shard_by_block(model, mesh.dp)
    model.to_empty(device=mesh.device)
    # Without the broadcast torch scatters, which raises where FSDP cuts TP's shards unevenly.
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    weights = {} if dist.get_rank() else task.build().state_dict()
    set_model_state_dict(model, weights, options=options)

    parity.train(task, model, steps=2)


def test_frozen_parameters(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """They get no gradient and no decay, and gradients still flow through them."""
    task = models.mlp(frozen=("blocks.0.up.bias", "blocks.1.", "blocks.2.down.weight"))

    parity.train(task, fsdp2_mlp(task, mesh), steps=3, optimizer=adamw)


def test_uneven_tensor_parallel(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """TP's last rank holds less than the others."""
    task = models.mlp(hidden=9 * mesh.tp.size() - 1)
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp, uneven=True)
    shard_by_block(model, mesh.dp)

    parity.train(task, model, steps=3)


def test_dropout(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Ranks that are seeded alike drop the same values, and drop them again when they recompute."""
    task = models.mlp(dropout_on=mesh.device)
    model = tp_mlp(task, mesh)
    model.blocks = nn.Sequential(*map(recomputed, blocks_of(model)))
    shard_by_block(model, mesh.dp)

    parity.train(task, model, steps=3)


def test_dropout_masks(mesh: Mesh2D, evidence: Evidence, seed: int) -> None:
    """On a DTensor, replicas draw the same mask, and shards and later calls draw others."""

    def gathered(mask: Tensor, among: DeviceMesh) -> Tensor:
        every = [torch.empty_like(mask) for _ in range(among.size())]
        dist.all_gather(every, mask, among.get_group())
        return torch.cat(every).cpu()

    torch.manual_seed(seed)
    if devices.gives_shards_own_random_numbers(mesh.device):
        seed_dtensors(seed, mesh.both)
    local = torch.ones(1, 2048, device=mesh.device)
    ones = DTensor.from_local(local, mesh.both, [Shard(0), Replicate()])
    first, second = (cast(DTensor, nn.functional.dropout(ones, DROPOUT)).to_local() for _ in "12")

    dropped = float((first == 0).float().mean())  # 0.1 is ten standard deviations
    evidence.require(abs(dropped - DROPOUT) < 0.1, f"{dropped:.0%} dropped, not {DROPOUT:.0%}")
    evidence.require(not first.equal(second), "two calls drew the same mask")
    replicas = gathered(first, mesh.tp)
    evidence.require(bool((replicas == first.cpu()).all()), "replicas drew different masks")
    if devices.gives_shards_own_random_numbers(mesh.device):
        alike = (gathered(first, mesh.dp) == first.cpu()).all(dim=1)
        evidence.require(int(alike.sum()) == 1, "different shards drew the same mask")
    else:
        evidence.note(f"shards' masks were not compared: DTensor has no {mesh.device.type} streams")


@pytest.mark.parametrize("built_on", ["fsdp", "ddp"])
def test_replicate(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence, built_on: str
) -> None:
    """Both of torch's composable `replicate` functions, over TP."""
    task = models.mlp()
    model = tp_mlp(task, mesh)
    if built_on == "fsdp":
        replicate_with_fsdp(model, mesh.dp)
        parity.train(task, model, steps=3)
    else:
        evidence.known_fault = known.REPLICATE_GRADIENTS
        replicate_with_ddp(model, mesh.dp)
        for step in parity.start(task, model).steps(1):
            step.forward().backward()
            step.compare_gradients()


@pytest.mark.parametrize("carrier", ["fsdp2", "ddp", "tp"])
def test_large_messages(mesh: Mesh2D, parity: Parity, models: Models, carrier: str) -> None:
    """Collectives of over 4 MiB, where back ends change protocol and cut messages into pieces."""
    if carrier == "tp":
        task = models.mlp(64, hidden=4 * mesh.tp.size(), rows=17_000, blocks=2)  # 4.2 MiB of rows
    else:
        task = models.mlp(1531, hidden=4 * mesh.tp.size(), rows=8, blocks=1)  # a head of 8.9 MiB
    model = tp_mlp(task, mesh)
    if carrier == "ddp":
        model = DistributedDataParallel(model, device_mesh=mesh.dp)
    else:
        shard_by_block(model, mesh.dp)

    parity.train(task, model, steps=2)


@pytest.mark.layouts(of=layouts.BY_NAME["dp"])
@pytest.mark.parametrize("bucket_view", [False, True], ids=["plain", "bucket_view"])
def test_zero_redundancy(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence, bucket_view: bool
) -> None:
    """Each of DDP's ranks updates only some parameters, and broadcasts them to the others."""
    from torch.distributed.optim import ZeroRedundancyOptimizer  # which compiles as it loads

    task = models.mlp()
    model = DistributedDataParallel(task.build(mesh.device), device_mesh=mesh.dp)
    training, parameters = parity.start(task, model, adamw), list(model.parameters())
    settings = {name: training.optimizer.defaults[name] for name in ("lr", "eps", "weight_decay")}
    training.optimizer = zero = ZeroRedundancyOptimizer(
        parameters, torch.optim.AdamW, mesh.dp.get_group(), bucket_view, **settings
    )

    training.run(3)
    is_shared_out = len(zero.optim.state) < len(parameters) or mesh.dp.size() == 1
    evidence.require(is_shared_out, "this rank keeps the optimizer's state for every parameter")


@pytest.mark.beyond_gloo
def test_muon(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Muon orthogonalizes whole matrices, of which a rank has a shard. AdamW takes the rest."""

    def optimizers(model: nn.Module) -> list[torch.optim.Optimizer]:
        matrices = [each for each in model.parameters() if each.ndim == 2]
        rest = [each for each in model.parameters() if each.ndim != 2]
        return [torch.optim.Muon(matrices, lr=0.02, weight_decay=0.5), adamw(rest)]

    def parallelize(model: nn.Module) -> None:
        split_mlp(model, mesh.tp)
        shard_by_block(model, mesh.dp)

    task = models.mlp(blocks=1, rows=64)
    # Muon rounds to bfloat16, so the reference must start each step from the model's parameters.
    parity.check(
        task.model,
        lambda: task.batch()[0],
        parallelize,
        loss=lambda output, inputs: task.loss(output, inputs.roll(1, 1)),
        optimizer=optimizers,
        steps=2,
    )


@pytest.mark.beyond_gloo
def test_selective_checkpointing(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence
) -> None:
    """Products and TP's sums are kept for the backward pass, and all else is computed again."""
    ops = torch.ops
    kept = [ops.aten.mm, ops.aten.addmm, ops._c10d_functional.reduce_scatter_tensor]
    contexts = partial(create_selective_checkpoint_contexts, [each.default for each in kept])
    task = models.transformer(layers=1)
    model = task.build(mesh.device)
    split_transformer(model, mesh.tp)
    outputs: list[Tensor] = []
    model.get_submodule("blocks.0.up").register_forward_hook(lambda *call: outputs.append(call[-1]))
    model.blocks = nn.Sequential(*(recomputed(b, context_fn=contexts) for b in blocks_of(model)))
    shard_by_block(model, mesh.dp)

    parity.train(task, model, steps=2)
    evidence.require(len(outputs) == 4, f"{len(outputs)} forward passes in 2 steps")
    products = len({output.data_ptr() for output in outputs})
    evidence.require(products == 2, f"a product that is to be kept ran {products} times in 2 steps")


@pytest.mark.layouts(of=layouts.BY_NAME["dp"])
def test_float8(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence, store_exchange: StoreExchange
) -> None:
    """Under FSDP2, every product takes e4m3 activations and weights, and e5m2 gradients."""
    store_exchange.skip_unless_all_compute_in(torch.float8_e4m3fn)
    task = models.tiled_mlp()
    model = task.build(mesh.device)
    float8.compute_in_float8(model, evidence)
    shard_by_block(model, mesh.dp)

    training = parity.start(task, model)
    training.tolerance = float8.TOLERANCE
    training.run(2)


@pytest.mark.burn_in
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.beyond_gloo
def test_large_transformer(
    mesh: Mesh2D, parity: Parity, models: Models, precision: torch.dtype
) -> None:
    """Six million parameters, to keep kernels and links busy while the seeds go round."""
    task = models.transformer(layers=2, large=True)
    model = task.build(mesh.device)
    split_transformer(model, mesh.tp)
    shard_by_block(model, mesh.dp, mp_policy=MixedPrecisionPolicy(precision, torch.float32))

    parity.train(task, model, steps=2, precision=precision)
