"""A small Llama from `transformers`, built from a config, under FSDP2 over tensor parallel."""

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import cross_entropy
from transformers import LlamaConfig, LlamaForCausalLM

WORDS = 96


class Llama(LlamaForCausalLM):
    def forward(self, tokens):
        """`parity` gives a model one tensor, and takes one back."""
        return super().forward(input_ids=tokens, use_cache=False).logits


def next_tokens():
    tokens = torch.randint(WORDS, (2, 17))
    return tokens[:, :-1], tokens[:, 1:]


def test_llama(mesh, parity):
    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=32 * mesh.tp.size(),
        intermediate_size=64 * mesh.tp.size(),
        num_hidden_layers=2,
        num_attention_heads=2 * mesh.tp.size(),
        num_key_value_heads=mesh.tp.size(),
    )
    task = parity.task(
        model=lambda: Llama(config),
        batch=next_tokens,
        loss=lambda logits, targets: cross_entropy(logits.flatten(0, 1), targets.flatten()),
    )
    model = task.build(mesh.device)
    columns = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    plan = {name: ColwiseParallel() for name in (*columns, "mlp.gate_proj", "mlp.up_proj")}
    plan |= {name: RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    for layer in model.model.layers:
        parallelize_module(layer, mesh.tp, plan)
        fully_shard(layer, mesh=mesh.dp)
    fully_shard(model, mesh=mesh.dp)

    parity.train(task, model, steps=3)
