"""The constants of an ONNX model: its stored tensors, and the shapes and weights computed from them."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from hiddenprobe.core.errors import Corrupt, Unreadable
from hiddenprobe.io.archives import check_size
from hiddenprobe.io.formats.onnx_keras.layer_chain import Budget, CannotRun, Chain

REARRANGING = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
ELEMENTWISE: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Identity": np.asarray,
}


class OnnxNode(NamedTuple):
    """One use of an operator. An input is a `Chain`, a constant array, or None if it is left out."""

    operator: str
    inputs: list[Any]
    attributes: dict[str, Any]
    opset: int
    batch_size: int  # that the model was exported with

    def optional_input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """Return what older opsets give as the attribute `name`, and newer ones as an input."""
        value = self.optional_input(position)
        return self.attributes.get(name, default) if value is None else value.tolist()


class TensorReader:
    """Reads a model's stored tensors, which together may hold `limit` bytes as float32."""

    def __init__(self, file: Path, limit: int) -> None:
        self.folder, self.limit, self.size = file.parent, limit, 0
        self.has_float64 = False

    def array(self, tensor: TensorProto) -> np.ndarray:
        if min(tensor.dims, default=0) < 0:
            raise Corrupt(f"the tensor '{tensor.name:.60}' has a negative size")
        self.size += 4 * math.prod(tensor.dims)
        check_size(self.size, self.limit)
        if tensor.data_location == TensorProto.EXTERNAL:
            content = self._external_bytes(tensor)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
        if tensor.data_type in (TensorProto.COMPLEX64, TensorProto.COMPLEX128):
            raise Unreadable("unsupported", f"the tensor '{tensor.name:.60}' holds complex numbers")
        self.has_float64 |= tensor.data_type == TensorProto.DOUBLE
        array = numpy_helper.to_array(tensor)
        return array.astype(np.float32) if tensor.data_type == TensorProto.BFLOAT16 else array

    def _external_bytes(self, tensor: TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        path = (self.folder / location).resolve()
        if not path.is_relative_to(self.folder.resolve()) or not path.is_file():
            raise Unreadable(
                "unreadable",
                f"its external data '{location:.100}' is not a plain file inside the model's own folder",
            )
        length = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        with path.open("rb") as stream:
            stream.seek(int(entries.get("offset", 0)))
            content = stream.read(length)
        if len(content) != length or int(entries.get("length", length)) != length:
            raise Corrupt(f"its external data '{location:.100}' lacks a part of a tensor")
        return content


def apply_to_constants(node: OnnxNode, budget: Budget) -> np.ndarray:
    """Return the output of a node that does not depend on the model's input."""
    operator, inputs = node.operator, node.inputs
    if operator == "Constant":
        (value,) = node.attributes.values()
        return np.asarray(value)
    if operator == "Shape":
        return shape_of(inputs[0], node)
    budget.spend(sum(np.size(value) for value in inputs))
    if operator in REARRANGING:
        return rearrange(inputs[0], node)
    if operator in ELEMENTWISE and len(inputs) <= 2:
        budget.spend(math.prod(np.broadcast_shapes(*(value.shape for value in inputs))))
        return np.asarray(ELEMENTWISE[operator](*inputs)).astype(inputs[0].dtype)
    if operator == "Cast":
        return inputs[0].astype(helper.tensor_dtype_to_np_dtype(node.attributes["to"]))
    if operator == "Concat":
        return np.concatenate(inputs, node.attributes["axis"])
    if operator == "ConstantOfShape":
        budget.spend(math.prod(inputs[0].tolist()))
        return np.full(inputs[0], node.attributes.get("value", np.zeros(1, np.float32)).ravel()[0])
    if operator == "Gather":
        budget.spend(inputs[0].size * inputs[1].size)
        return np.asarray(inputs[0].take(inputs[1], node.attributes.get("axis", 0)))
    if operator == "ReduceProd" and inputs[0].ndim == 1:
        return np.asarray(inputs[0].prod(keepdims=bool(node.attributes.get("keepdims", 1))))
    if operator == "Slice":
        return _slice(node)
    raise CannotRun("neither has this operator")


def _slice(node: OnnxNode) -> np.ndarray:
    starts, ends = node.argument(1, "starts"), node.argument(2, "ends")
    axes, steps = node.argument(3, "axes", range(len(starts))), node.argument(4, "steps", [1] * len(starts))
    window = [slice(None)] * node.inputs[0].ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        window[axis] = slice(start, end, step)
    return node.inputs[0][tuple(window)]


def shape_of(tensor: Chain | np.ndarray, node: OnnxNode) -> np.ndarray:
    return np.array(tensor.shape[node.attributes.get("start") : node.attributes.get("end")], np.int64)


def rearrange(tensor: Any, node: OnnxNode) -> Any:
    """Reshape or transpose a chain or a constant."""
    shape = tensor.shape
    if node.operator == "Transpose":
        return tensor.transpose(node.attributes.get("perm"))
    if node.operator == "Flatten":
        return tensor.reshape((math.prod(shape[: node.attributes.get("axis", 1)]), -1))
    if node.operator == "Reshape":
        target = [size or shape[axis] for axis, size in enumerate(node.argument(1, "shape"))]
        if isinstance(tensor, Chain) and target[:1] == [node.batch_size]:
            target[0] = 1
        return tensor.reshape(target)
    axes, stand_in = node.argument(1, "axes"), np.broadcast_to(0, shape)
    if node.operator == "Unsqueeze":
        return tensor.reshape(np.expand_dims(stand_in, tuple(np.ravel(axes))).shape)
    if axes is None and isinstance(tensor, Chain) and node.batch_size > 1:
        return tensor.reshape((1, *stand_in.squeeze().shape))
    return tensor.reshape(stand_in.squeeze(None if axes is None else tuple(axes)).shape)
