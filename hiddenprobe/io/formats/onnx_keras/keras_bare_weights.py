"""The tensors of a Keras file that has no architecture, for which the user's settings must speak."""

import re

import numpy as np

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.formats.onnx_keras.chain_contents import state_dict_of
from hiddenprobe.io.formats.onnx_keras.keras_weights import StoredWeights
from hiddenprobe.io.formats.onnx_keras.layer_chain import ChainLayer
from hiddenprobe.io.state_dicts.contents import CheckpointContents

NO_ARCHITECTURE = (
    "it holds Keras weights with no single model JSON beside it, so its layers are taken to run in their "
    "stored order, with the activations that the settings give"
)


def bare_weights(stored: StoredWeights, limit: int) -> CheckpointContents:
    groups = _keras3_layers(stored) if stored.is_keras3_layout else _keras2_layers(stored)
    layers = []
    for name, (kernel, *others) in groups.items():
        is_plain = kernel.ndim in (2, 4) and [tensor.shape for tensor in others] in ([], [kernel.shape[-1:]])
        if not is_plain or kernel.dtype.kind != "f" or "transpose" in name:
            raise _needs_json(name)
        weight = kernel.T if kernel.ndim == 2 else kernel.transpose(3, 2, 0, 1)
        layers.append(ChainLayer(weight, others[0] if others else np.zeros(len(weight))))
    family = "cnn" if any(layer.is_conv for layer in layers) else "mlp"
    return CheckpointContents(state_dict_of(layers, limit), {"family": family}, (NO_ARCHITECTURE,))


def _keras2_layers(stored: StoredWeights) -> dict[str, list[np.ndarray]]:
    """Return each layer's tensors. Those of a nested model are told apart by their names."""
    layers: dict[str, list[np.ndarray]] = {}
    for group, tensors in stored.layers.items():
        for name, tensor in tensors.items():
            scope, _, parameter = name.rpartition("/")
            if not re.fullmatch(r"(kernel|bias)(_\d+)?(:\d+)?", parameter):
                raise _needs_json(name)
            layers.setdefault(f"{group}/{scope}", []).append(tensor)
    return layers


def _keras3_layers(stored: StoredWeights) -> dict[str, list[np.ndarray]]:
    """Return each layer's tensors. The file orders only layers of one class, so convolutions go first."""
    ranks = {}
    for path in stored.layers:
        match = re.fullmatch(r"layers/(conv2d|dense)(?:_(\d+))?", path)
        if not match:
            raise _needs_json(path)
        ranks[path] = (match[1] == "dense", int(match[2] or 0))
    return {path: list(stored.layers[path].values()) for path in sorted(ranks, key=ranks.__getitem__)}


def _needs_json(name: str) -> Unreadable:
    return Unreadable(
        "unsupported",
        f"it holds Keras weights alone, which do not say how '{name:.100}' is used. "
        "Save the whole model, or put the text of model.to_json() in a .json file beside it",
    )
