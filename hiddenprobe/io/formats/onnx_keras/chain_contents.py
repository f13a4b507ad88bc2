"""A finished chain of layers, as the state dict and settings of the mlp or the cnn family."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from hiddenprobe.io.archives import check_size
from hiddenprobe.io.formats.onnx_keras.chain_operations import with_head
from hiddenprobe.io.formats.onnx_keras.layer_chain import CannotRun, Chain, ChainLayer
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.networks.architecture import Activation
from hiddenprobe.networks.layered.family import compact
from hiddenprobe.networks.state_dicts import StateDict


def contents_of(chain: Chain, limit: int, is_float64: bool) -> CheckpointContents:
    """Return the network whose output is `chain`. Raise Unreadable if neither family can run it."""
    try:
        if not chain.layers:
            raise CannotRun("it has no linear layer and no convolution")
        chain = with_head(chain)
        *hidden, head = chain.layers
        activations = [layer.activation for layer in hidden] or ["none"]
        if only_for_outputs := set(activations) - set(get_args(Activation)):
            raise CannotRun(f"its {min(only_for_outputs)} is not its last operation")
        is_cnn = hidden and hidden[0].is_conv
        hidden, settings = (
            _as_cnn(chain, hidden) if is_cnn else _as_mlp(hidden, chain.layers[0].weight.shape[1])
        )
    except CannotRun as error:
        raise error.of("the model") from None
    settings |= {"activation": compact(activations), "output_activation": head.activation}
    state_dict = state_dict_of([*hidden, head], limit)
    if is_float64:
        from hiddenprobe.io.formats.onnx_keras.precision import as_float32  # only these need PyTorch

        chain = as_float32(chain)
    return CheckpointContents(state_dict, settings, tuple(dict.fromkeys(chain.warnings)))


def state_dict_of(layers: Sequence[ChainLayer], limit: int) -> StateDict:
    check_size(4 * sum(layer.weight.size + layer.bias.size for layer in layers), limit)
    names = [f"layers.{depth}" for depth in range(len(layers))]
    # A head whose outputs fit the first layer could also come first, so it keeps its number.
    if len(layers[-1].weight) != layers[0].weight.shape[1] or layers[0].is_conv:
        names[-1] = "head"
    return {
        f"{name}.{parameter}": np.array(tensor, np.float32, order="C")
        for name, layer in zip(names, layers, strict=True)
        for parameter, tensor in (("weight", layer.weight), ("bias", layer.bias))
    }


def _as_mlp(hidden: list[ChainLayer], inputs: int) -> tuple[list[ChainLayer], dict[str, Any]]:
    settings: dict[str, Any] = {"family": "mlp", "input_shape": [inputs]}
    gains = {float(layer.gain) for layer in hidden if layer.activation == "sine"}
    if not gains:
        return hidden, settings
    # The family has one frequency. Where the layers' differ, they stay folded into the weights.
    frequency = min(gains) if len(gains) == 1 and 0 < min(gains) < np.inf else 1.0
    unscaled = [
        replace(layer, weight=layer.weight / frequency, bias=layer.bias / frequency)
        if layer.activation == "sine"
        else layer
        for layer in hidden
    ]
    return unscaled, settings | {"frequency": frequency}


def _as_cnn(chain: Chain, hidden: list[ChainLayer]) -> tuple[list[ChainLayer], dict[str, Any]]:
    if chain.is_pooled and not hidden[-1].is_conv:
        raise CannotRun("it has several linear layers after its global average, where a cnn has one")
    # On maps of one pixel, a linear layer is a 1x1 convolution.
    convs = [
        layer if layer.is_conv else replace(layer, weight=layer.weight[:, :, None, None]) for layer in hidden
    ]
    settings: dict[str, Any] = {
        "family": "cnn",
        "stride": compact([layer.stride for layer in convs]),
        "padding": compact([layer.padding for layer in convs]),
        "residual": compact([layer.residual for layer in convs]),
    }
    if chain.has_static_size and chain.image_shape:
        settings["input_shape"] = list(chain.image_shape)
    return convs, settings
