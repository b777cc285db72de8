"""Doubles every float32 gradient, which spares the reference. Tests pass it to `--checks`."""

import torch

plain_backward = torch.Tensor.backward
torch.Tensor.backward = lambda loss: plain_backward(
    loss * (2 if loss.dtype == torch.float32 else 1)
)


def test_gradients_are_doubled():
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()
    assert weight.grad == 2
