"""Float32 arithmetic on weights that stay in their own type.

What an adapter changes is often smaller than a step of bfloat16, and a sound model may overflow float16.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

HALF_TYPES = (torch.float16, torch.bfloat16)
# These compute nothing, so a weight need not be copied for them.
ONLY_LOOK = {
    "__get__",
    "__getitem__",
    "__len__",
    "size",
    "dim",
    "numel",
    "is_floating_point",
    "t",
    "transpose",
}
MAX_WIDENED = 2**22  # numbers of one matrix that are held in float32 at once
MIN_ONEDNN_PRODUCTS = 2**22  # below this many multiplications, calling oneDNN costs more than it saves


class Float32Arithmetic(TorchFunctionMode):
    """Within this context a half-precision tensor says that it is float32, and is widened when it is used.

    Hooks on the layers would not do. Models read each other's weights, and cast states to those's type.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") in ONLY_LOOK:
            result = function(*args, **kwargs)
            return _widened(result) if isinstance(result, torch.dtype) else result
        if function is functional.embedding:
            return _widened(function(*args, **kwargs))
        if function is functional.linear and not kwargs:
            return _linear(*args)
        if function is torch.addmm and not kwargs and args[0].ndim == 1:  # GPT-2's linear layers
            return _linear(args[1], args[2].T, args[0])
        return function(*_widened(args), **{key: _widened(value) for key, value in kwargs.items()})


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in HALF_TYPES else value
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    return torch.float32 if isinstance(value, torch.dtype) and value in HALF_TYPES else value


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    inputs, bias = _widened(inputs), _widened(bias)
    if weight.dtype not in HALF_TYPES or weight.numel() <= MAX_WIDENED or weight.ndim != 2:
        return _product(inputs, _widened(weight), bias)
    rows = max(1, MAX_WIDENED // weight.shape[1])
    output = torch.cat([_product(inputs, part.float(), None) for part in weight.split(rows)], -1)
    return output if bias is None else output + bias


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """On a CPU, prefer oneDNN's float32 product. On AMD's it is up to twice as fast as the default."""
    suits_onednn = (
        torch.backends.mkldnn.is_available()
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and not inputs.requires_grad
        and min(inputs.ndim, weight.ndim) == 2
        and inputs.numel() * len(weight) >= MIN_ONEDNN_PRODUCTS
    )
    if not suits_onednn:
        return functional.linear(inputs, weight, bias)
    rows = inputs.flatten(0, -2).to_mkldnn()
    return functional.linear(rows, weight, bias).to_dense().unflatten(0, inputs.shape[:-1])
