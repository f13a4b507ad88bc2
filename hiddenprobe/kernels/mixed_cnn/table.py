"""The (B, L, fields) table of integers from which the kernels learn each network's layers."""

from typing import NamedTuple

ACTIVATIONS = ("none", "relu", "leaky_relu", "tanh", "sigmoid", "gelu", "sine")
MAX_CHANNELS = 128  # one program holds all the channels of its pixels in registers


class LayerRow(NamedTuple):
    """One convolution. The defaults mark a depth that a network does not reach."""

    inputs: int = 0
    channels: int = 0
    kernel: int = 0
    stride: int = 1
    padding: int = 0
    in_height: int = 0
    in_width: int = 0
    height: int = 0
    width: int = 0
    activation: int = 0  # an index into ACTIVATIONS
    residual: int = -1  # the earlier depth whose output joins before the activation
    # Where the padded weight and bias begin among the network's numbers, and the weight's padded shape.
    weight_start: int = 0
    bias_start: int = 0
    padded_inputs: int = 0
    padded_kernel: int = 0
    observed: int = 0  # 1 if the statistics of its maps are needed
