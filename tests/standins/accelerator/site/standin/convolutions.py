"""The fallback cannot serve convolutions, so these borrow the CPU's kernels by hand."""

import torch

_aten = torch.ops.aten


def _forward(x, weight, bias, *settings):
    on_cpu = (None if each is None else each.cpu() for each in (x, weight, bias))
    return _aten.convolution(*on_cpu, *settings).to(x.device)


def _backward(gradient, x, weight, *settings):
    bias_shape = [gradient.shape[1]]
    found = _aten.convolution_backward(gradient.cpu(), x.cpu(), weight.cpu(), bias_shape, *settings)
    return tuple(None if each is None else each.to(x.device) for each in found)


library = torch.library.Library("aten", "IMPL")
library.impl("convolution_overrideable", _forward, "PrivateUse1")
library.impl("convolution_backward_overrideable", _backward, "PrivateUse1")
