"""What each ONNX operator does to a `Chain`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hiddenprobe.io.formats.onnx_keras import chain_operations as operations
from hiddenprobe.io.formats.onnx_keras.layer_chain import CannotRun, Chain
from hiddenprobe.io.formats.onnx_keras.onnx_constants import REARRANGING, OnnxNode, rearrange, shape_of

ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid", "Sin": "sine", "Softplus": "softplus"}
# Each with the constants that ours has.
EXPONENTIAL_UNITS: dict[str, dict[str, float]] = {
    "Elu": {"alpha": 1},
    "Selu": {"alpha": 1.6732632, "gamma": 1.050701},
    "Swish": {"alpha": 1},
}
FLOAT_TYPES = (1, 10, 11, 16)  # ONNX's codes of float, float16, double and bfloat16


def apply_to_chain(node: OnnxNode) -> Chain | np.ndarray:
    """Return the node's first output, given that one of its inputs depends on the model's input."""
    if node.operator in ON_ANY_INPUT:
        return ON_ANY_INPUT[node.operator](node)
    if node.operator not in ON_FIRST_INPUT:
        is_pooling = "Pool" in node.operator
        raise CannotRun("a cnn pools only by a global average" if is_pooling else "neither has this operator")
    if any(isinstance(value, Chain) for value in node.inputs[1:]):
        raise CannotRun("its weights or settings depend on the model's input")
    return ON_FIRST_INPUT[node.operator](node.inputs[0], node)


def _arithmetic(node: OnnxNode) -> Chain:
    if len(node.inputs) != 2 or "axis" in node.attributes:
        raise CannotRun("it must have two inputs, which broadcast as in NumPy")
    left, right = node.inputs
    chain_is_left = isinstance(left, Chain)
    chain, other = (left, right) if chain_is_left else (right, left)
    if isinstance(other, Chain):
        if node.operator not in ("Add", "Sum"):
            raise CannotRun("both its inputs depend on the model's input")
        return operations.add_residual(chain, other)
    other = other.astype(np.float64)
    if node.operator in ("Add", "Sum"):
        return chain.affine(shift=other)
    if node.operator == "Sub":
        return chain.affine(shift=-other) if chain_is_left else chain.affine(-1.0, other)
    if node.operator == "Div" and not chain_is_left:
        raise CannotRun("it divides by a layer's output")
    return chain.affine(other if node.operator == "Mul" else 1 / other)


def _product(node: OnnxNode) -> Chain:
    """Apply MatMul or Gemm. The weight may be on either side."""
    left, right, bias = node.inputs[0], node.inputs[1], node.optional_input(2)
    if isinstance(left, Chain) == isinstance(right, Chain) or isinstance(bias, Chain):
        raise CannotRun("its weight or bias depends on the model's input")
    if node.operator == "Gemm" and isinstance(left, Chain) and len(left.shape) > 2:
        left = left.reshape((left.shape[0], -1))  # as early exporters meant it
    left = left.transpose(None) if node.attributes.get("transA") else left
    right = right.transpose(None) if node.attributes.get("transB") else right
    if isinstance(left, Chain):
        chain, weight, shape = left, right.T, (*left.shape[:-1], *right.shape[1:])
        summed = left.shape[-1]
    else:
        chain, weight, shape = right, left, (*right.shape[:-2], *left.shape[:-1], *right.shape[1:][-1:])
        summed = right.shape[-2:][0]
    if summed != chain.positions.size:
        raise CannotRun(f"it multiplies only a part of its input {chain.shape} at a time")
    alpha, beta = node.attributes.get("alpha", 1.0), node.attributes.get("beta", 1.0)
    chain = chain.linear(alpha * np.atleast_2d(weight).astype(np.float64)).reshape(shape)
    return chain if bias is None else chain.affine(shift=beta * bias.astype(np.float64))


def _concat(node: OnnxNode) -> Chain:
    """Read scikit-learn's two probabilities [1 - sigmoid(z), sigmoid(z)] as the softmax of [0, z]."""
    first, last = node.inputs[0], node.inputs[-1]
    is_pair = (
        len(node.inputs) == 2
        and all(isinstance(value, Chain) and value.shape == (1, 1) for value in node.inputs)
        and node.attributes["axis"] in (1, -1)
        and first.layers == last.layers
        and [(layer.activation, layer.is_conv) for layer in last.layers[-1:]] == [("sigmoid", False)]
        and last.scale is None
        and (first.scale, first.shift) == (-1, 1)
    )
    if not is_pair:
        raise CannotRun("it joins branches")
    head = last.layers[-1]
    weight, bias = np.pad(head.weight, ((1, 0), (0, 0))), np.pad(head.bias, (1, 0))
    both = last.with_last(replace(head, weight=weight, bias=bias, activation="softmax"))
    return replace(both, positions=both.budget.positions((1, 2)))


def _conv(chain: Chain, node: OnnxNode) -> Chain:
    weight, bias = node.inputs[1], node.optional_input(2)
    strides, pads = node.attributes.get("strides", [1, 1]), node.attributes.get("pads", [0] * 4)
    if node.attributes.get("auto_pad", b"").startswith(b"SAME") and weight.ndim == 4:
        pads = operations.same_pads(chain, weight.shape[2:], strides)
    dilations, groups = node.attributes.get("dilations", [1]), node.attributes.get("group", 1)
    return operations.convolve(chain, weight, bias, strides, pads, dilations, groups)


def _pad(chain: Chain, node: OnnxNode) -> Chain:
    widths, rank = node.argument(1, "pads"), len(chain.shape)
    if not any(widths):
        return chain
    if node.attributes.get("mode", b"constant") != b"constant" or np.any(node.argument(2, "value", 0)):
        raise CannotRun("it pads with something other than zeros")
    axes, pairs = node.argument(3, "axes", range(rank)), [(0, 0)] * rank
    for axis, before, after in zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True):
        pairs[axis] = (before, after)
    return chain.pad(pairs)


def _average_pool(chain: Chain, node: OnnxNode) -> Chain:
    attributes = node.attributes
    is_padded = any(attributes.get("pads", ())) or attributes.get("auto_pad", b"").startswith(b"SAME")
    if {*attributes["kernel_shape"], *attributes.get("strides", ())} == {1} and not is_padded:
        return chain
    return operations.average_windows(chain, attributes["kernel_shape"], is_padded)


def _reduce_mean(chain: Chain, node: OnnxNode) -> Chain:
    axes = node.argument(1, "axes")
    if not axes or any(axis % len(chain.shape) == 0 for axis in axes):
        raise CannotRun("it averages over the batch")
    return operations.average(chain, axes, bool(node.attributes.get("keepdims", 1)))


def _batch_norm(chain: Chain, node: OnnxNode) -> Chain:
    if node.attributes.get("training_mode") or (node.opset < 7 and not node.attributes.get("is_test")):
        raise CannotRun("it was exported in training mode")
    gamma, beta, mean, variance = node.inputs[1:]
    return operations.normalise(chain, 1, mean, variance, gamma, beta, node.attributes.get("epsilon", 1e-5))


def _softmax(chain: Chain, node: OnnxNode) -> Chain:
    # Before opset 13, it normalises its axis together with all the later ones.
    axis = node.attributes.get("axis", 1 if node.opset < 13 else -1)
    axes = range(len(chain.shape))[axis:] if node.opset < 13 else [axis]
    return operations.softmax(chain, "softmax" if node.operator == "Softmax" else "log_softmax", axes)


def _exponential_unit(chain: Chain, node: OnnxNode) -> Chain:
    for name, usual in EXPONENTIAL_UNITS[node.operator].items():
        if not np.isclose(node.attributes.get(name, usual), usual, 1e-5):
            raise CannotRun(f"its {name} is not {usual}")
    return operations.activate(chain, "silu" if node.operator == "Swish" else node.operator.lower())


def _gelu(chain: Chain, node: OnnxNode) -> Chain:
    if node.attributes.get("approximate", b"none") != b"none":
        raise CannotRun("it is the tanh approximation, and gelu is exact")
    return operations.activate(chain, "gelu")


def _clip(chain: Chain, node: OnnxNode) -> Chain:
    if np.any(node.argument(1, "min", -np.inf)) or np.min(node.argument(2, "max", np.inf)) < 1e38:
        raise CannotRun("it clips otherwise than a ReLU")
    return operations.activate(chain, "relu")


def _dropout(chain: Chain, node: OnnxNode) -> Chain:
    if node.argument(2, "training_mode"):
        raise CannotRun("it was exported in training mode")
    return chain


def _cast(chain: Chain, node: OnnxNode) -> Chain:
    if node.attributes["to"] not in FLOAT_TYPES:
        raise CannotRun("it casts to a type that is not floating-point")
    return chain


def _scaler(chain: Chain, node: OnnxNode) -> Chain:
    scale = np.array(node.attributes.get("scale", 1.0))
    return chain.affine(scale, -scale * np.array(node.attributes.get("offset", 0.0)))


ON_ANY_INPUT: dict[str, Callable[[OnnxNode], Chain]] = {
    **dict.fromkeys(("Add", "Sum", "Sub", "Mul", "Div"), _arithmetic),
    "MatMul": _product,
    "Gemm": _product,
    "Concat": _concat,
}
ON_FIRST_INPUT: dict[str, Callable[[Chain, OnnxNode], Chain | np.ndarray]] = {
    **dict.fromkeys(REARRANGING, rearrange),
    **dict.fromkeys(ACTIVATIONS, lambda chain, node: operations.activate(chain, ACTIVATIONS[node.operator])),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Conv": _conv,
    "Dropout": _dropout,
    **dict.fromkeys(EXPONENTIAL_UNITS, _exponential_unit),
    "Gelu": _gelu,
    "GlobalAveragePool": lambda chain, _: operations.average(chain, range(2, len(chain.shape)), True),
    "Identity": lambda chain, _: chain,
    "LeakyRelu": lambda chain, node: operations.leaky_relu(chain, node.attributes.get("alpha", 0.01)),
    "LogSoftmax": _softmax,
    "Neg": lambda chain, _: chain.affine(-1.0),
    "Pad": _pad,
    "ReduceMean": _reduce_mean,
    "Shape": shape_of,
    "Softmax": _softmax,
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.ZipMap": lambda chain, _: chain,
    "com.microsoft.Gelu": _gelu,
}
