"""Training of a transformer with experts. A reproducer holds this source."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from meshproof.testing.sdc.inputs import Inputs


def training(inputs: Inputs, float8: bool = False) -> Iterator[Tensor]:
    """Mixed precision, with a dense layer and one of experts. It yields each step's loss."""
    device, width, experts = inputs.device, inputs.columns, 4
    length = inputs.rows // (16 if width > 256 else 4)
    head, wide = (16 if width % 64 else 64), torch.promote_types(inputs.dtype, torch.float32)
    shapes = [(4 * width, width), (width,), (experts, width), (width, 2 * width)]
    shapes += [(4 * width, width), (experts, width, 2 * width), (experts, width, width)]
    shapes += [(3 * width, width), (width, width), (width,), (width,)] * 2
    masters = [torch.randn(shape, dtype=wide, device=device) for shape in shapes]
    masters = [(w / width**0.5 if w.ndim > 1 else w).requires_grad_() for w in masters]
    inputs.leaves += masters
    optimizer = torch.optim.AdamW(masters, lr=0.01)
    angles = torch.arange(length, device=device)[:, None] * torch.rand(head, device=device)
    cos, sin = angles.cos().to(inputs.dtype), angles.sin().to(inputs.dtype)

    def linear(x: Tensor, weight: Tensor) -> Tensor:
        y = functional.linear(x, weight)
        if float8:  # in the forward pass, with the gradients of the wider type
            one, narrow = torch.ones((), device=device), torch.float8_e4m3fn
            left, right = x.detach().to(narrow), weight.detach().to(narrow).t()
            y = y + (torch._scaled_mm(left, right, one, one, out_dtype=y.dtype) - y.detach())
        return y

    def attention(x: Tensor, into: Tensor, out: Tensor) -> Tensor:
        query, key, value = (
            linear(x, into).view(-1, length, 3, width // head, head).permute(2, 0, 3, 1, 4)
        )
        query, key = (each * cos + each.roll(head // 2, -1) * sin for each in (query, key))
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return linear(mixed.transpose(1, 2).reshape(-1, width), out)

    def gated(x: Tensor) -> Tensor:
        gate, value = x.chunk(2, -1)
        return functional.silu(gate) * value

    for _ in range(2):
        table, last, router, down, up, ups, downs, *rest = (w.to(inputs.dtype) for w in masters)
        tokens, targets = inputs.integers(len(table), 2, inputs.rows)
        x = functional.embedding(tokens, table)
        x = x + attention(functional.rms_norm(x, [width], rest[2]), rest[0], rest[1])
        x = x + linear(gated(linear(functional.rms_norm(x, [width], rest[3]), up)), down)
        x = x + attention(functional.layer_norm(x, [width], rest[6]), rest[4], rest[5])
        normed = functional.rms_norm(x, [width], rest[7])
        # Each expert takes an equal share of the tokens, so that the host need not count them.
        share, chosen = functional.linear(normed, router).softmax(-1).t().topk(len(x) // experts)
        routed = gated(normed[chosen] @ ups) @ downs * share[..., None]
        x = x.index_add(0, chosen.flatten(), routed.flatten(0, 1))
        logits = linear(functional.rms_norm(x, [width], last), table)
        yield functional.cross_entropy(logits.to(wide), targets)
        torch.nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
