"""The activation functions, by the names that architectures use."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "sine": torch.sin,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "selu": functional.selu,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "none": lambda x: x,
}

# The same functions, overwriting their input where their gradient can do without it.
IN_PLACE = ACTIVATIONS | {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
    "leaky_relu": functional.leaky_relu_,
}

# What may follow a network's head. The outputs are on the last axis.
OUTPUT_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = ACTIVATIONS | {
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
}
