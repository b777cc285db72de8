"""Operations for each unit of a device. What one of these yields also gets its backward pass.

A reproducer holds the source of one function, so each needs only torch.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from meshproof.testing.sdc.inputs import Inputs


def arithmetic(inputs: Inputs) -> Iterator[Tensor]:
    x, y, row = inputs.new(), inputs.new(), inputs.new(inputs.columns)
    yield from (x + y, x - row, x * y, x / y, -x, x.abs(), x**2, torch.maximum(x, y))
    yield from (x.clamp(-1, 1), torch.where(x > y, x, y), x.masked_fill(y < 0, 0), x.reciprocal())
    yield from (
        x != y,
        x == y,
        x != 0,
        x == 0,
        (x[:2] > 0).nonzero(),
        row.detach().lerp(x[0].detach(), 0.3),
    )


def transcendentals(inputs: Inputs) -> Iterator[Tensor]:
    x = inputs.new()
    size = x.detach().abs().requires_grad_()
    yield from (x.exp(), x.sin(), x.cos(), x.tanh(), x.sigmoid(), x.erf(), x.relu())
    yield 2 ** x[0].detach()
    yield from (size.log(), size.sqrt(), size.rsqrt(), size.log1p(), size**1.5)
    yield from (functional.gelu(x), functional.gelu(x, approximate="tanh"), functional.silu(x))


def products(inputs: Inputs) -> Iterator[Tensor]:
    x, bias = inputs.new(), inputs.new(inputs.columns)
    weight, batch = (
        inputs.new(inputs.columns, inputs.columns),
        x[: len(x) // 2 * 2].unflatten(0, (2, -1)),
    )
    yield from (x @ weight, functional.linear(x, weight, bias), x @ bias, bias @ bias)
    yield from (batch @ weight.expand(2, -1, -1).detach(), torch.baddbmm(bias[0], batch.mT, batch))


def narrow_products(inputs: Inputs) -> Iterator[Tensor]:
    rows, columns = 16 * (inputs.rows // 16 + 1), 16 * (inputs.columns // 16 + 1)
    x, weight = (inputs.new(n, columns).detach().contiguous() for n in (rows, columns))
    one, right = torch.ones((), device=inputs.device), weight.to(torch.float8_e4m3fn).t()
    for kind in (torch.float8_e4m3fn, torch.float8_e5m2):  # of activations, and of gradients
        yield torch._scaled_mm(x.to(kind), right, one, one, out_dtype=inputs.dtype)
        yield x.to(kind).to(inputs.dtype)
    yield torch._scaled_mm(x.to(kind), right, one, one, out_dtype=torch.float32)


def convolutions(inputs: Inputs) -> Iterator[Tensor]:
    channels = min(inputs.columns // 8 + 2, 64)
    x = inputs.new(2, channels, inputs.rows // 16 + 4, inputs.columns // 16 + 4)
    yield functional.conv2d(x, inputs.new(channels, channels, 3, 3), inputs.new(channels))
    yield functional.conv1d(x.flatten(2), inputs.new(channels, 1, 4), groups=channels)
    yield from (functional.max_pool2d(x, 2), functional.avg_pool2d(x, 2))
    yield functional.batch_norm(x, None, None, training=True)


def attention(inputs: Inputs) -> Iterator[Tensor]:
    head, length = 8 * min(inputs.columns // 16 + 1, 16), inputs.rows // 4 + 1
    heads = inputs.columns // 128 + 1
    query, key, value = (inputs.new(2, heads, length, head).contiguous() for _ in range(3))
    for causal in (True, False):
        yield functional.scaled_dot_product_attention(query, key, value, is_causal=causal)


def reductions(inputs: Inputs) -> Iterator[Tensor]:
    x = inputs.new()
    yield from (x.sum(), x.sum(0), x.mean(), x.mean(1), x.amax(1), x.min(0).values, x.var(1))
    yield from (torch.linalg.vector_norm(x), x.logsumexp(1), x.argmax(1), x.isnan().any(), x.max())


def norms_and_losses(inputs: Inputs) -> Iterator[Tensor]:
    x, y, gain, bias = inputs.new(), inputs.new(), *(inputs.new(inputs.columns) for _ in range(2))
    yield from (x.softmax(1), x.log_softmax(0), functional.mse_loss(x, y))
    yield functional.layer_norm(x, [inputs.columns], gain, bias)
    yield functional.rms_norm(x, [inputs.columns], gain)
    yield functional.cross_entropy(x, inputs.integers(inputs.columns, inputs.rows))
    yield from (functional.dropout(x, 0.25), torch.native_dropout(x, 0.25, True)[0])


def indexing(inputs: Inputs) -> Iterator[Tensor]:
    x, y = inputs.new(), inputs.new()
    rows, places = inputs.integers(len(x), len(x)), inputs.integers(inputs.columns, *x.shape)
    yield from (x[rows], functional.embedding(rows, x), x.index_select(0, rows))
    yield from (x.gather(1, places), x.scatter_add(1, places, y), x.index_add(0, rows, y))
    yield from (x.sort(stable=True).values, x.topk(2).values, x.flip(0), x.tril())
    yield from (torch.cat([x, y]), torch.stack([x, y]), functional.pad(x, (1, 2)), x[1:], x[0])


def conversions(inputs: Inputs) -> Iterator[Tensor]:
    x = inputs.new().detach()
    yield from (x.to(kind) for kind in (torch.float32, torch.bfloat16, torch.float16, torch.int32))
    yield from (x.t().contiguous(), x.round(), x.floor(), x.sign(), torch.zeros_like(x).fill_(3))
    yield from (torch.ones_like(x).zero_(), x.new_zeros(x.shape).copy_(x), torch.full_like(x, 0.1))


def integers(inputs: Inputs) -> Iterator[Tensor]:
    a, b = inputs.integers(2**62, 2, inputs.rows, inputs.columns) - 2**61
    for x, y in ((a, b), (a.int(), b.int())):
        yield from (x + y, x - y, x * y, x // (y % 999 + 1), x & y, x | y, x ^ y, x << 3, x >> 5)
        yield from (x.cumsum(1), x.sum(0), x.sort(stable=True).indices, x == y, x >= y, x.float())
    x, y, places = a[0], b[0], inputs.integers(inputs.columns, inputs.columns)
    yield from (~(x <= y), x < y, 1 - x, x.sort().values, x.gather(0, places))
    twos = torch.full_like(x, 2)
    yield from (x.index_select(0, places), torch.repeat_interleave(twos, output_size=2 * len(x)))


def updates(inputs: Inputs) -> Iterator[Tensor]:
    weights = [inputs.new(), inputs.new(inputs.columns)]
    for weight in weights:
        weight.grad = inputs.new(*weight.shape).detach()
    for foreach in (False, True):
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=foreach)
        sgd = torch.optim.SGD(weights[:1], 0.1, 0.9, foreach=foreach)
        for optimizer in (sgd, sgd, torch.optim.AdamW(weights, eps=1e-4, foreach=foreach)):
            optimizer.step()
    torch.optim.AdamW(weights[1:], eps=1e-4, fused=True).step()
    yield from ()


def bookkeeping(inputs: Inputs) -> Iterator[Tensor]:
    """What FSDP, DDP and recomputation do around a model: before it, in its hooks and after it."""
    leaf, weight = inputs.new(), inputs.new(inputs.columns, inputs.columns).detach()

    def work(*_: Tensor) -> None:
        x, rows = leaf.detach().clone(), torch.arange(1, len(leaf), device=inputs.device)
        places, zeros = torch.cat([rows[rows - 1], rows.clone() + 1]), torch.zeros_like(x)
        outside = (
            (places < 2) | (places >= 9) | (places != 5) | (places == 3) | (places > places[0])
        )
        places.copy_(torch.where(outside * (places != places[1]).all(), places, 0).sum())
        torch.cat([x[:1], x[1:].div_(3).div_(x[0])], out=zeros).index_put_((rows,), x[0])
        torch._foreach_copy_([zeros.fill_(1)], [torch.mul(x, 2, out=x.new_zeros(x.shape))])
        torch.cat([x, x]).zero_()[: len(x)].copy_(x**2)
        torch._foreach_mul_([x], 0.5)
        torch._foreach_add_([x], [functional.gelu(torch.addmm(x[0], x, weight))])
        torch._foreach_zero_([functional.pad(torch.where(x > 0, x, 0.0), (0, 1))])
        for kind in (torch.int32, torch.int64):
            counts = torch.zeros(len(x), dtype=kind, device=x.device).fill_(7)
            counts.index_put_((rows,), torch.arange(len(rows), dtype=kind, device=x.device))
        torch.ops.aten.div_.Scalar(zeros, 3)
        for made in (torch.zeros, torch.ones):
            made(inputs.columns, dtype=x.dtype, device=x.device).normal_().uniform_().bernoulli_(
                0.5
            )

    work()
    (result := leaf * 2).register_hook(work)
    yield result
    with torch.no_grad():
        work()
