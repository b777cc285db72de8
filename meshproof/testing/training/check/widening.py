"""Runs a model that was written for float32 in float64."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from meshproof.testing import torch_private

_WIDENED = (torch.float32, torch.bfloat16, torch.float16)
_NORM_EPS = torch.finfo(torch.float32).eps  # the default of an RMS norm follows its input's type


class Widening(TorchFunctionMode):
    """With `dtype` float32 it changes nothing, and only watches."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.narrowed: set[str] = set()  # operators that have no float64
        self.drops_attention = False

    def convert(self, model: nn.Module) -> nn.Module:
        for module in model.modules():  # for recomputation, which no function mode sees
            if isinstance(module, nn.RMSNorm) and module.eps is None:
                module.eps = _NORM_EPS
        return model.double() if self.dtype is torch.float64 else model.float()

    def cast(self, tensor: Tensor) -> Tensor:
        """Always a copy, since a model may change its batch."""
        return tensor.to(self.dtype if tensor.is_floating_point() else tensor.dtype, copy=True)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self)
            if self.dtype is torch.float64:
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(self.dtype)
                stack.enter_context(torch_private.dispatching(self._run))
            yield

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is nn.functional.rms_norm and kwargs.get("eps") is None and len(args) < 4:
            kwargs = kwargs | {"eps": _NORM_EPS}
        elif function is nn.functional.scaled_dot_product_attention:
            self.drops_attention |= bool(args[4] if len(args) > 4 else kwargs.get("dropout_p"))
        elif function is nn.functional.multi_head_attention_forward:
            self.drops_attention |= bool(args[10] and kwargs.get("training"))
        return function(*args, **kwargs)

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs.get("dtype") in _WIDENED:  # as in `.float()` before a softmax
            kwargs = kwargs | {"dtype": torch.float64}
        try:
            return op(*args, **kwargs)
        except Exception:  # tensors of two types, or a kernel that has no float64
            in_place = torch_private.changes_first_argument(op) and isinstance(args[0], Tensor)
            for dtype in (args[0].dtype,) if in_place else (torch.float64, torch.float32):
                with contextlib.suppress(Exception):
                    result = op(*_all_in(dtype, args), **_all_in(dtype, kwargs))
                    if dtype is torch.float32 and not in_place:
                        self.narrowed.add(str(op.overloadpacket))
                    return result if in_place else _all_in(torch.float64, result)
            raise


def _all_in(dtype: torch.dtype, tree: Any) -> Any:
    def cast(leaf: Any) -> Any:
        return leaf.to(dtype) if isinstance(leaf, Tensor) and leaf.is_floating_point() else leaf

    return torch_private.map_leaves(cast, tree)
