"""What a graph's inputs are for, and which of its tensors are its hidden layers."""

from collections import defaultdict

import numpy as np
import onnx
from onnx import NodeProto, helper

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.onnx.architecture import GraphInput, Role

OPEN_SIDE, OPEN_LENGTH = 64, 16  # for an image's axis, and any other, whose size the graph leaves open
CONVOLUTIONS = {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv", "FusedConv"}
# These are layers if one of their operands is a weight.
PRODUCTS = {"Gemm", "MatMul", "Einsum", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "FusedMatMul"}
RECURRENT = {"LSTM", "GRU", "RNN"}
ACTIVATIONS = {
    *(
        "Relu",
        "LeakyRelu",
        "PRelu",
        "ThresholdedRelu",
        "Elu",
        "Selu",
        "Celu",
        "Gelu",
        "Mish",
        "Swish",
        "Clip",
    ),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Sin", "Cos", "Softplus", "Softsign", "Sign"),
}
# What may lie between a layer and its activation, and keeps the shape.
ADJUSTMENTS = {"Add", "Sub", "Mul", "Div", "BatchNormalization", "Identity", "Dropout", "Cast"}
ROLES: dict[str, Role] = {"mask": "ones", "token_type": "zeros", "segment": "zeros", "position": "positions"}


def declared_inputs(model: onnx.ModelProto) -> list[tuple[GraphInput, list[int | None]]]:
    """Return each input with no shape yet, and the sizes that the graph gives its axes."""
    stored, inputs = {tensor.name for tensor in model.graph.initializer}, []
    for value in (value for value in model.graph.input if value.name not in stored):
        tensor = value.type.tensor_type
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else object)
        if dtype.kind not in "fiub":
            raise Unreadable("unsupported", f"its input '{value.name:.60}' is no tensor of real numbers")
        roles = [role for word, role in ROLES.items() if word in value.name.lower()]
        role: Role = roles[0] if roles else "probe"
        if dtype.kind == "f" and "attention_mask" not in value.name:
            role = "probe"
        vocabulary = 0 if dtype.kind == "f" else _vocabulary(model, value.name, dtype)
        sizes = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim]
        inputs.append((GraphInput(value.name, dtype.name, (), role, vocabulary), sizes))
    if not inputs:
        raise Unreadable("unsupported", "it has no input")
    if all(each.role != "probe" for each, _ in inputs):
        inputs[0] = inputs[0][0]._replace(role="probe"), inputs[0][1]
    return inputs


def closed_shape(sizes: list[int | None], wanted: Shape | None) -> Shape:
    """Give each open axis the size that the user wants, or else a usual one."""
    if not wanted or len(wanted) != len(sizes):
        image = (OPEN_SIDE if any(sizes) else 3, OPEN_SIDE, OPEN_SIDE)
        wanted = image if len(sizes) == 3 else (OPEN_LENGTH,) * len(sizes)
    return tuple(size or default for size, default in zip(sizes, wanted, strict=True))


def _vocabulary(model: onnx.ModelProto, name: str, dtype: np.dtype) -> int:
    """Return the rows of the smallest table that these integers index. With none, they are bytes or bits."""
    rows, names, found = (
        {each.name: each.dims[0] for each in model.graph.initializer if each.dims},
        {name},
        [],
    )
    for node in model.graph.node:
        if node.op_type in ("Cast", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Transpose"):
            names.update(node.output if node.input[0] in names else ())
        elif node.op_type in ("Gather", "GatherND") and node.input[1] in names and node.input[0] in rows:
            found.append(rows[node.input[0]])
    return min(found, default=256 if dtype == np.uint8 else 2)


def hidden_layers(model: onnx.ModelProto, inputs: list[GraphInput]) -> dict[str, bool]:
    """Return each layer's tensor after its bias, norm and activation, and whether it has channels first.

    The last layer is no hidden one, and so is left out.
    """
    varying, readers = {each.name for each in inputs}, defaultdict[str, list[NodeProto]](list)
    for node in model.graph.node:
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if has_subgraph or not varying.isdisjoint(node.input):
            varying.update(node.output)
        for name in set(node.input):
            readers[name].append(node)
    outputs, layers = {value.name for value in model.graph.output}, {}
    for node in model.graph.node:
        has_weight = not varying.issuperset(node.input[:2]) or node.op_type.startswith("QLinear")
        is_layer = node.op_type in CONVOLUTIONS | RECURRENT | PRODUCTS and has_weight
        name = next(filter(None, node.output), "")
        if not is_layer or name not in varying:
            continue
        while name not in outputs and len(readers[name]) == 1:
            (reader,) = readers[name]
            if reader.op_type not in ADJUSTMENTS | ACTIVATIONS:
                break
            name = reader.output[0]
            if reader.op_type in ACTIVATIONS:
                break
        ends = [reader.output[0] for reader in readers[name] if reader.op_type in ("Softmax", "LogSoftmax")]
        if outputs.isdisjoint([name, *ends]):
            layers[name] = node.op_type in CONVOLUTIONS
    return layers
