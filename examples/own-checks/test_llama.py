"""A stock Llama from `transformers`, with padded batches and tied embeddings, under FSDP2+TP."""

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import LlamaConfig, LlamaForCausalLM


def padded():
    tokens = torch.randint(96, (2, 16))
    mask = torch.arange(16) < torch.randint(4, 17, (2, 1))
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(~mask, -100)}


def fsdp2_over_tp(model, mesh):
    plan = {"*.[qkv]_proj": ColwiseParallel(), "*.o_proj": RowwiseParallel()}
    plan |= {"mlp.[gu]*_proj": ColwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    for layer in model.model.layers:
        fully_shard(parallelize_module(layer, mesh.tp, plan), mesh=mesh.dp)
    fully_shard(model, mesh=mesh.dp)


def test_llama(mesh, parity):
    tp = mesh.tp.size()
    sizes = {"hidden_size": 32 * tp, "intermediate_size": 64 * tp, "num_attention_heads": 2 * tp}
    config = LlamaConfig(vocab_size=96, num_hidden_layers=2, tie_word_embeddings=True, **sizes)
    config.use_cache = False  # a rank's cache holds its own heads, and would get a caveat
    parity.check(
        model=lambda: LlamaForCausalLM(config),
        batch=padded,
        parallelize=lambda model: fsdp2_over_tp(model, mesh),
        loss=lambda output, batch: output.loss,
        optimizer=lambda model: torch.optim.AdamW(model.parameters()),
    )
