"""Check that a model which was saved in float64 is still the same function in float32."""

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.formats.onnx_keras.layer_chain import Chain
from hiddenprobe.networks.activations import OUTPUT_ACTIVATIONS

PROBES = 16
TOLERANCE = 1e-3  # as a fraction of the largest output


def as_float32(chain: Chain) -> Chain:
    """Note the rounding. Refuse a dense network whose outputs on random inputs in [-1, 1] it changes."""
    if chain.layers and not chain.layers[0].is_conv:
        shape = (PROBES, chain.layers[0].weight.shape[1])
        probes = 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1
        exact = _outputs(chain, probes.double())
        error = (_outputs(chain, probes) - exact).abs().max()
        if error > TOLERANCE * exact.abs().max():
            raise Unreadable(
                "unsupported",
                f"it needs float64: in float32, as networks are run, its outputs are off by {error:.2g}",
            )
    return chain.noting("it was saved in float64, and is run in float32")


def _outputs(chain: Chain, values: Tensor) -> Tensor:
    for layer in chain.layers:
        weight, bias = (torch.from_numpy(array).to(values.dtype) for array in (layer.weight, layer.bias))
        values = OUTPUT_ACTIVATIONS[layer.activation](functional.linear(values, weight, bias))
    return values
