"""Read an ONNX model as a network of the mlp or the cnn family, by following its graph from the input."""

import math
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from hiddenprobe.core.errors import Corrupt, Unreadable, describe_error
from hiddenprobe.io.archives import check_size
from hiddenprobe.io.formats.onnx_keras.chain_contents import contents_of
from hiddenprobe.io.formats.onnx_keras.layer_chain import Budget, CannotRun, Chain
from hiddenprobe.io.formats.onnx_keras.onnx_constants import OnnxNode, TensorReader, apply_to_constants
from hiddenprobe.io.formats.onnx_keras.onnx_operators import FLOAT_TYPES, apply_to_chain
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.networks.state_dicts import quoted

STANDARD_DOMAINS = ("", "ai.onnx")
LABEL_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.STRING)


def read_onnx(file: Path, data: bytes, limit: int) -> CheckpointContents:
    """Read the ONNX model `data`. External tensors are looked for beside `file`.

    `limit` bounds the bytes of the file, and those of its tensors as float32.
    """
    check_size(len(data), limit)
    try:
        model = onnx.load_model_from_string(data)
    except Exception as error:  # each of protobuf's backends has errors of its own
        raise Corrupt(f"it cannot be parsed as an ONNX model ({describe_error(error)})") from None
    if not model.graph.node or not model.graph.output:
        raise Corrupt("it begins as an ONNX model, but holds no graph")
    try:
        with np.errstate(all="ignore"):  # weights that are not finite are refused when they are loaded
            tensors = TensorReader(file, limit)
            return contents_of(_Graph(model, tensors).output(), limit, tensors.has_float64)
    except Unreadable as error:
        if error.reason == "unsupported":
            error.detail += ". The family onnx runs any graph"
        raise
    except Exception as error:  # any field of the graph may hold anything
        raise Unreadable(
            "unreadable", f"its ONNX graph cannot be followed ({describe_error(error)})"
        ) from None


class _Graph:
    """The value of each tensor of a model: a `Chain`, a constant, or the error that computing it gave.

    An error is only raised if the output depends on it, and so it names the first operator at fault.
    """

    def __init__(self, model: onnx.ModelProto, tensors: TensorReader) -> None:
        self.graph, self.tensors, self.budget = model.graph, tensors, Budget()
        self.opset = max(entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
        self.producers = {name: node for node in self.graph.node for name in node.output}
        if self.graph.sparse_initializer:
            raise Unreadable("unsupported", "its weights are stored as sparse tensors")
        self.values: dict[str, Any] = {
            tensor.name: tensors.array(tensor) for tensor in self.graph.initializer
        }
        self.batch_size = 1

    def output(self) -> Chain:
        inputs = [value for value in self.graph.input if value.name not in self.values]
        # A classifier may also output its most probable label, which adds nothing.
        outputs = [
            value for value in self.graph.output if value.type.tensor_type.elem_type not in LABEL_TYPES
        ]
        outputs = outputs or list(self.graph.output)
        for noun, values in (("inputs", inputs), ("outputs", outputs)):
            if len(values) != 1:
                names = quoted([value.name[:60] for value in values])
                raise CannotRun(f"it has {len(values)} {noun} ({names}), not one").of("the model")
        self.values[inputs[0].name] = self._input(inputs[0])
        for node in self.graph.node:
            unread = CannotRun("only its first output can be used").of(_describe(node))
            self.values |= dict.fromkeys(node.output[1:], unread) | {node.output[0]: self._run(node)}
        output = self.values[outputs[0].name]
        if isinstance(output, Unreadable):
            raise output
        if not isinstance(output, Chain):
            raise CannotRun("its output does not depend on its input").of("the model")
        if len(self.graph.output) > 1:
            output = output.noting("its output of labels was left out, and that of scores was taken")
        used = {name for node in self.graph.node for name in node.input}
        if unused := [tensor.name[:60] for tensor in self.graph.initializer if tensor.name not in used]:
            output = output.noting(f"no operator uses {quoted(unused)}, which was left out")
        return output

    def _input(self, value: ValueInfoProto) -> Chain:
        tensor_type = value.type.tensor_type
        shape = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim]
        if len(shape) > 1:
            self.batch_size, shape[0] = shape[0] or 1, 1
        try:
            if tensor_type.elem_type not in FLOAT_TYPES or not shape:
                raise CannotRun("it is not a floating-point tensor with a stated shape")
            return Chain.of_input(shape, self.budget)
        except CannotRun as error:
            raise error.of(f"the input '{value.name:.60}'") from None

    def _run(self, proto: NodeProto) -> Chain | np.ndarray | Unreadable:
        operator, names = _operator(proto), list(proto.input)
        if gelu_input := self._gelu_input(proto):
            operator, names = "Gelu", [gelu_input]
        for x, gate in self._operands(proto.output[0], "Mul"):
            if self._operands(gate, "Sigmoid") == [(x,)]:
                operator, names = "Swish", [x]
        inputs = [self.values[name] if name else None for name in names]
        if errors := [value for value in inputs if isinstance(value, Unreadable)]:
            return errors[0]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}
        if operator == "BatchNormalization" and any(proto.output[1:]):  # how opsets before 14 say so
            attributes["training_mode"] = 1
        for name, value in attributes.items():
            if isinstance(value, TensorProto):
                attributes[name] = self.tensors.array(value)
        node = OnnxNode(operator, inputs, attributes, self.opset, self.batch_size)
        try:
            if any(isinstance(value, Chain) for value in inputs):
                return apply_to_chain(node)
            return apply_to_constants(node, self.budget)
        except CannotRun as error:
            return error.of(_describe(proto))
        except Unreadable:
            raise
        except (ValueError, LookupError, TypeError) as error:
            return CannotRun(f"it does not fit its inputs ({describe_error(error)})").of(_describe(proto))

    def _gelu_input(self, node: NodeProto) -> str | None:
        """Return x if the node ends the product 0.5 x (1 + erf(x / sqrt 2)), in any order."""
        if _operator(node) != "Mul":
            return None
        for inner, outer in self._operands(node.output[0], "Mul"):
            for pair in self._operands(inner, "Mul"):
                for x, half, gate in permutations((*pair, outer)):
                    if self._is_number(half, 0.5) and self._is_gelu_gate(gate, x):
                        return x
        return None

    def _is_gelu_gate(self, name: str, x: str) -> bool:
        for erf, one in self._operands(name, "Add"):
            for (scaled,) in self._operands(erf, "Erf"):
                for operator, factor in (("Div", math.sqrt(2)), ("Mul", math.sqrt(0.5))):
                    for source, constant in self._operands(scaled, operator):
                        if source == x and self._is_number(constant, factor) and self._is_number(one, 1):
                            return True
        return False

    def _operands(self, name: str, operator: str) -> list[tuple[str, ...]]:
        """Return the inputs from which `operator` made the tensor, in each order that gives the same."""
        node = self.producers.get(name)
        if node is None or _operator(node) != operator:
            return []
        inputs = tuple(node.input)
        return [inputs, inputs[::-1]] if operator in ("Add", "Mul") else [inputs]

    def _is_number(self, name: str, number: float) -> bool:
        value = self.values.get(name)
        if not isinstance(value, np.ndarray) or value.size != 1:
            return False
        return math.isclose(value.item(), number, rel_tol=1e-3 if value.dtype == np.float16 else 1e-6)


def _operator(node: NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _describe(node: NodeProto) -> str:
    return f"the operator {_operator(node)!s:.60} ('{node.name or node.output[0]!s:.60}')"
