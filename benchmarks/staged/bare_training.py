"""The model of `throughput` and its plan, with a loop, a clock and a count of their own."""

import time
from dataclasses import replace

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import loss_parallel

from meshproof.testing import Evidence, Mesh2D
from meshproof.testing.throughput import sizes
from meshproof.testing.throughput.llama import Llama
from meshproof.testing.training.transformer import split_transformer

_WARM_STEPS, _STEPS = 3, 40


def test_bare_training(mesh: Mesh2D, evidence: Evidence) -> None:
    shape = replace(sizes.SMALL, rows=mesh.tp.size())
    model = Llama(shape)
    split_transformer(model, mesh.tp, shard_logits=True)
    for module in (*model.blocks, model):
        policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        fully_shard(module, mesh=mesh.dp, mp_policy=policy)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batches = [shape.batch() for _ in range(_WARM_STEPS + _STEPS)]

    for step, (tokens, targets) in enumerate(batches):
        if step == _WARM_STEPS:
            dist.barrier()
            began = time.perf_counter()
        with loss_parallel():
            logits = model(tokens).float().flatten(0, 1)
            torch.nn.functional.cross_entropy(logits, targets.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.barrier()
    in_the_world = _STEPS * tokens.numel() * mesh.dp.size() / (time.perf_counter() - began)
    evidence.facts["bare_training"] = str(in_the_world / dist.get_world_size())
