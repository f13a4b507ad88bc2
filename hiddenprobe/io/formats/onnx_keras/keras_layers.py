"""What each Keras layer does to a `Chain`, given its config and its weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hiddenprobe.io.formats.onnx_keras import chain_operations as operations
from hiddenprobe.io.formats.onnx_keras.layer_chain import CannotRun, Chain

Config = dict[str, Any]
Weights = list[np.ndarray]

WEIGHTED = ("Dense", "Conv2D", "BatchNormalization", "Normalization")
# These do nothing outside training.
IDENTITIES = (
    *("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise"),
    *("Dropout", "AlphaDropout", "GaussianDropout", "SpatialDropout2D"),
)


def class_of(layer: Config) -> str:
    """Return a layer's class. That of a custom one has its module, so it never passes for Keras's own."""
    # Keras 2 writes no module, and Keras 3 null for custom code.
    module = layer.get("module", "keras") or "custom"
    is_built_in = module.split(".")[0] in ("keras", "tf_keras")
    return layer["class_name"] if is_built_in else f"{module}.{layer['class_name']}"


def _activation(chain: Chain, activation: Any) -> Chain:
    if isinstance(activation, dict):
        if class_of(activation) not in ("ReLU", "LeakyReLU", "Softmax"):
            name = activation["config"] if activation["class_name"] == "function" else class_of(activation)
            raise CannotRun(f"neither has its activation, {name!s:.60}")
        return LAYERS[class_of(activation)](chain, activation["config"], [])
    if activation in (None, "linear"):
        return chain
    if activation in ("softmax", "log_softmax"):
        return operations.softmax(chain, activation, [-1])
    if activation == "leaky_relu":
        return operations.leaky_relu(chain, 0.2)
    if activation not in ("relu", "tanh", "sigmoid", "gelu", "elu", "selu", "silu", "swish", "softplus"):
        raise CannotRun(f"neither has its activation, {activation!s:.60}")
    return operations.activate(chain, "silu" if activation == "swish" else activation)


def _elu(chain: Chain, config: Config, weights: Weights) -> Chain:
    if config.get("alpha", 1) != 1:
        raise CannotRun("its alpha is not 1")
    return operations.activate(chain, "elu")


def _relu(chain: Chain, config: Config, weights: Weights) -> Chain:
    if config.get("max_value") is not None or config.get("threshold"):
        raise CannotRun("it has a max_value or a threshold")
    return operations.leaky_relu(chain, config.get("negative_slope", 0))


def _leaky_relu(chain: Chain, config: Config, weights: Weights) -> Chain:
    return operations.leaky_relu(chain, config["alpha"] if "alpha" in config else config["negative_slope"])


def _softmax(chain: Chain, config: Config, weights: Weights) -> Chain:
    return operations.softmax(chain, "softmax", [_one_axis(config)])


def _one_axis(config: Config) -> int:
    axes = np.ravel(config.get("axis", -1)).tolist()
    if len(axes) != 1:
        raise CannotRun("it works along several axes")
    return axes[0]


def _kernel_and_bias(config: Config, weights: Weights, outputs: int) -> tuple[np.ndarray, np.ndarray | None]:
    has_bias = config.get("use_bias", True)
    if len(weights) != 1 + has_bias or weights[0].shape[-1:] != (outputs,) or weights[0].dtype.kind != "f":
        shapes = [f"{weight.dtype}{list(weight.shape)}" for weight in weights[:4]]
        raise CannotRun(f"its stored weights ({', '.join(shapes)}) are not those that its config describes")
    return weights[0], weights[1] if has_bias else None


def _dense(chain: Chain, config: Config, weights: Weights) -> Chain:
    kernel, bias = _kernel_and_bias(config, weights, config["units"])
    if chain.shape[-1] != chain.positions.size:
        raise CannotRun(f"it multiplies only the last axis of its input {chain.shape[1:]}")
    chain = chain.linear(kernel.T, bias).reshape((*chain.shape[:-1], -1))
    return _activation(chain, config.get("activation"))


def _is_channels_last(config: Config) -> bool:
    return config.get("data_format") != "channels_first"


def _to_maps(chain: Chain, config: Config) -> Chain:
    return chain.transpose((0, 3, 1, 2)) if _is_channels_last(config) else chain


def _from_maps(chain: Chain, config: Config) -> Chain:
    return chain.transpose((0, 2, 3, 1)) if _is_channels_last(config) else chain


def _conv(chain: Chain, config: Config, weights: Weights) -> Chain:
    kernel, bias = _kernel_and_bias(config, weights, config["filters"])
    if list(kernel.shape[:2]) != config["kernel_size"]:
        raise CannotRun(f"its stored kernel {kernel.shape} is not of the size that its config describes")
    maps, strides = _to_maps(chain, config), config.get("strides", [1, 1])
    pads = operations.same_pads(maps, kernel.shape[:2], strides) if config["padding"] == "same" else [0] * 4
    dilations, groups = config.get("dilation_rate", [1]), config.get("groups", 1)
    maps = operations.convolve(maps, kernel.transpose(3, 2, 0, 1), bias, strides, pads, dilations, groups)
    return _activation(_from_maps(maps, config), config.get("activation"))


def _zero_padding(chain: Chain, config: Config, weights: Weights) -> Chain:
    return _from_maps(_to_maps(chain, config).pad([(0, 0), (0, 0), *config["padding"]]), config)


def _global_average(chain: Chain, config: Config, weights: Weights) -> Chain:
    axes = (1, 2) if _is_channels_last(config) else (2, 3)
    return operations.average(chain, axes, config.get("keepdims", False))


def _average_pooling(chain: Chain, config: Config, weights: Weights) -> Chain:
    maps = operations.average_windows(
        _to_maps(chain, config), config["pool_size"], config["padding"] == "same"
    )
    return _from_maps(maps, config)


def _flatten(chain: Chain, config: Config, weights: Weights) -> Chain:
    if not _is_channels_last(config):  # Keras flattens every tensor with its channels last
        chain = chain.transpose((0, *range(2, len(chain.shape)), 1))
    return chain.reshape((1, -1))


def _batch_norm(chain: Chain, config: Config, weights: Weights) -> Chain:
    *learned, mean, variance = weights
    gamma = learned.pop(0) if config.get("scale", True) else 1.0
    beta = learned.pop(0) if config.get("center", True) else 0.0
    if learned:
        raise CannotRun("it has more weights than a plain batch normalisation")
    return operations.normalise(chain, _one_axis(config), mean, variance, gamma, beta, config["epsilon"])


def _normalization(chain: Chain, config: Config, weights: Weights) -> Chain:
    if config.get("invert"):
        raise CannotRun("it is inverted")
    statistics = weights[:2] or [config["mean"], config["variance"]]
    mean, variance = (np.array(values, np.float64, ndmin=1) for values in statistics)
    axis = _one_axis(config) if mean.size > 1 or variance.size > 1 else -1
    return operations.normalise(chain, axis, mean, np.maximum(variance, 1e-14), 1.0, 0.0, 0.0)


def _rescaling(chain: Chain, config: Config, weights: Weights) -> Chain:
    return chain.affine(np.array(config["scale"], np.float64), np.array(config["offset"], np.float64))


LAYERS: dict[str, Callable[[Chain, Config, Weights], Chain]] = {
    **dict.fromkeys(IDENTITIES, lambda chain, config, weights: chain),
    "Activation": lambda chain, config, weights: _activation(chain, config["activation"]),
    "AveragePooling2D": _average_pooling,
    "BatchNormalization": _batch_norm,
    "Conv2D": _conv,
    "Dense": _dense,
    "Flatten": _flatten,
    "GlobalAveragePooling2D": _global_average,
    "ELU": _elu,
    "LeakyReLU": _leaky_relu,
    "Normalization": _normalization,
    "Permute": lambda chain, config, weights: chain.transpose((0, *config["dims"])),
    "ReLU": _relu,
    "Rescaling": _rescaling,
    "Reshape": lambda chain, config, weights: chain.reshape((1, *config["target_shape"])),
    "Softmax": _softmax,
    "ZeroPadding2D": _zero_padding,
}
