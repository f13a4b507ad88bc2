"""ONNX models, against onnxruntime."""

import io
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.formats.onnx_keras.onnx_files import read_onnx
from tests.support.model_files import LIMIT, damaged_copies, outputs_of

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(0, 0.5, shape)


def graph(shape, *steps, opset=17, dtype=np.float32):
    """A step is (operator, inputs..., attributes). An input is a constant, or "n" for step n's output.

    "0" is the model's input. A step that names none takes the one before it as its first input.
    """
    nodes, tensors = [], []
    for number, (operator, *inputs) in enumerate(steps, 1):
        attributes = inputs.pop() if inputs and isinstance(inputs[-1], dict) else {}
        names = [] if any(isinstance(value, str) for value in inputs) else [str(number - 1)]
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(dtype) if array.dtype.kind == "f" else array
                tensors.append(numpy_helper.from_array(array, value := f"tensor{len(tensors)}"))
            names.append(value)
        nodes.append(helper.make_node(operator, names, [str(number)], **attributes))
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ends = [
        helper.make_tensor_value_info(*end) for end in (("0", code, shape), (str(len(steps)), code, None))
    ]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    body = helper.make_graph(nodes, "model", ends[:1], ends[1:], tensors)
    return helper.make_model(body, opset_imports=opsets, ir_version=8)


def read(model, file=Path("model.onnx"), limit=LIMIT):
    return read_onnx(file, model.SerializeToString(), limit)


def assert_runs_as_onnxruntime(model, shape=None, axes=None, tolerance=2e-5, **settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    (declared,) = session.get_inputs()
    shape = shape or [size if isinstance(size, int) else 1 for size in declared.shape]
    dtype = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    batches = RANDOM.uniform(-1, 1, (3, *shape)).astype(dtype)
    expected = np.stack([session.run(None, {declared.name: batch})[0] for batch in batches])
    inputs = np.concatenate(batches) if len(shape) > 1 else batches
    contents = read(model)
    ours = outputs_of(contents, inputs.transpose(axes) if axes else inputs, **settings)
    np.testing.assert_allclose(ours, expected.reshape(len(inputs), -1), atol=tolerance, rtol=tolerance)
    assert {tensor.dtype.name for tensor in contents.state_dict.values()} == {"float32"}
    return contents


def dense(inputs, outputs):
    return "Gemm", normal(outputs, inputs), normal(outputs), {"transB": 1}


def conv(inputs, outputs, kernel=3, **attributes):
    return "Conv", normal(outputs, inputs, kernel, kernel), normal(outputs), attributes


def batch_norm(channels):
    return "BatchNormalization", *normal(3, channels), 1 + normal(channels) ** 2


RELU, TANH, FLATTEN, POOL = ("Relu",), ("Tanh",), ("Flatten",), ("GlobalAveragePool",)
HEAD, IMAGE, PADDED = (POOL, FLATTEN, dense(4, 3)), ["N", 2, 7, 9], {"pads": [1] * 4}
RUNNABLE = {
    "no hidden layer": graph([1, 3], dense(3, 4), RELU),
    "exponential units": graph([1, 3], dense(3, 4), ("Elu",), dense(4, 4), ("Selu",)),
    "scaled Gemm": graph(
        [1, 3], ("Gemm", normal(3, 4), normal(1, 4), {"alpha": 0.5, "beta": 2.0}), RELU, dense(4, 2)
    ),
    "transposed input": graph(
        [1, 3], ("Transpose",), ("Gemm", normal(3, 4), {"transA": 1}), TANH, dense(4, 2)
    ),
    "as many outputs as inputs": graph([1, 3], dense(3, 3), RELU, dense(3, 3)),
    "weights on the left": graph(
        [3], ("MatMul", normal(4, 3), "0"), ("Add", normal(4), "1"), RELU, ("MatMul", normal(2, 4), "3")
    ),
    "a fixed batch": graph([4, 2, 3], ("Reshape", [4, -1]), dense(6, 4), ("Dropout",), RELU, dense(4, 2)),
    "a transposed image": graph(
        [1, 2, 3, 4],
        ("Div", 2 + normal(4)),
        ("Transpose", {"perm": [0, 3, 1, 2]}),
        FLATTEN,
        dense(24, 4),
        RELU,
        dense(4, 2),
    ),
    "convolutions that cover the input": graph(
        [1, 1, 1, 5], ("Sub", normal(1, 1, 1, 5)), ("Conv", normal(4, 1, 1, 5)), RELU, conv(4, 2, 1), FLATTEN
    ),
    "batch norms": graph(
        [1, 3], dense(3, 4), batch_norm(4), RELU, batch_norm(4), dense(4, 2), ("LogSoftmax",)
    ),
    "a scaled tanh": graph([1, 3], dense(3, 4), ("LeakyRelu",), dense(4, 2), TANH, ("Mul", normal(2))),
    "two frequencies": graph([1, 3], dense(3, 4), ("Mul", 3.0), ("Sin",), dense(4, 4), ("Sin",), dense(4, 2)),
    "Gelu": graph([1, 3], dense(3, 4), ("Gelu",), dense(4, 2), ("Clip", 0.0), opset=20),
    "Erf, halved first": graph(
        [1, 3],
        dense(3, 4),
        ("Mul", 0.5**0.5),
        ("Erf",),
        ("Add", 1.0, "3"),
        ("Mul", 0.5, "1"),
        ("Mul", "5", "4"),
        dense(4, 2),
    ),
    "two classes of scikit-learn": graph(
        [1, 3],
        ("Scaler", {"domain": "ai.onnx.ml", "offset": normal(3), "scale": normal(3)}),
        ("Cast", {"to": 1}),
        dense(3, 4),
        RELU,
        dense(4, 1),
        ("Sigmoid",),
        ("Sub", 1.0, "6"),
        ("Concat", "7", "6", {"axis": 1}),
    ),
    "float64": graph([1, 3], dense(3, 4), RELU, dense(4, 2), dtype=np.float64),
    "auto_pad": graph(IMAGE, conv(2, 4, auto_pad="SAME_UPPER", strides=[2, 2]), RELU, *HEAD),
    "a normalised image": graph(IMAGE, ("Sub", normal(2, 1, 1)), conv(2, 4), RELU, batch_norm(4), *HEAD),
    "Pad": graph(IMAGE, ("Mul", 3.0), ("Pad", [0, 0, 1, 1] * 2), conv(2, 4, **PADDED), RELU, *HEAD),
    "a residual": graph(
        IMAGE, conv(2, 4), RELU, conv(4, 4, **PADDED), batch_norm(4), ("Add", "2", "4"), RELU, *HEAD
    ),
    "a 1x1 head": graph(
        IMAGE, conv(2, 4), RELU, conv(4, 3, 1), ("ReduceMean", {"axes": [2, 3], "keepdims": 0}), ("Softmax",)
    ),
    "no head": graph(IMAGE, conv(2, 4), RELU, ("AveragePool", {"kernel_shape": [5, 7]}), ("Squeeze", [2, 3])),
    "maps of one pixel": graph(
        [1, 2, 5, 5], conv(2, 4), RELU, conv(4, 4), TANH, FLATTEN, dense(4, 5), RELU, dense(5, 3)
    ),
}
REFUSED = {
    "Conv.*2 groups": graph(IMAGE, conv(1, 4, group=2), *HEAD),
    "Conv.*dilation": graph(IMAGE, conv(2, 4, dilations=[2, 2]), *HEAD),
    "Conv.*uneven": graph(IMAGE, conv(2, 4, 2, auto_pad="SAME_UPPER"), *HEAD),
    "Conv.*across zero padding": graph(IMAGE, ("Sub", 0.5), conv(2, 4, **PADDED), *HEAD),
    "Conv.*pixel to pixel": graph(IMAGE, ("Sub", normal(7, 9)), conv(2, 4), *HEAD),
    "Conv.*transposed": graph(IMAGE, conv(2, 4), ("Transpose", {"perm": [0, 1, 3, 2]}), conv(4, 4), *HEAD),
    "MaxPool.*global average": graph(IMAGE, conv(2, 4), ("MaxPool", {"kernel_shape": [2, 2]}), *HEAD),
    "AveragePool.*only once": graph(IMAGE, conv(2, 4), ("AveragePool", {"kernel_shape": [2, 2]}), *HEAD),
    "ReduceMean.*whole map": graph(IMAGE, conv(2, 4), ("ReduceMean", {"axes": [1, 2]})),
    "Gemm.*Flatten": graph(IMAGE, conv(2, 4), FLATTEN, dense(140, 3)),
    "Add.*before its activation": graph(
        IMAGE, conv(2, 4), RELU, conv(4, 4, 1), RELU, ("Add", "2", "4"), *HEAD
    ),
    "Add.*residual": graph(IMAGE, conv(2, 4), RELU, conv(4, 4, 1), ("Add", "1", "3"), *HEAD),
    "several linear layers": graph(IMAGE, conv(2, 4), *HEAD, RELU, dense(3, 2)),
    "LeakyRelu.*0.2": graph([1, 3], dense(3, 4), ("LeakyRelu", {"alpha": 0.2}), dense(4, 2)),
    "operator Softsign": graph([1, 3], dense(3, 4), ("Softsign",), dense(4, 4)),
    "Elu.*alpha": graph([1, 3], dense(3, 4), ("Elu", {"alpha": 0.5}), dense(4, 4)),
    "operator custom.Relu": graph([1, 3], dense(3, 4), ("Relu", {"domain": "custom"}), dense(4, 2)),
    "operator Erf": graph([1, 3], dense(3, 4), ("Erf",), ("Add", 1.0), ("Mul", "1", "3"), ("Mul", 0.5)),
    "Tanh.*directly follow": graph([1, 3], dense(3, 4), RELU, TANH, dense(4, 2)),
    "softmax is not its last": graph([1, 3], dense(3, 4), ("Softmax",), dense(4, 2)),
    "MatMul.*only a part": graph([1, 5, 3], ("MatMul", normal(3, 4))),
    "needs float64": graph(
        [1, 1], ("Gemm", [[1.0]], [1e9]), RELU, ("Gemm", [[1.0]], [-1e9]), dtype=np.float64
    ),
}


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_graph_runs_as_in_onnxruntime(name):
    assert_runs_as_onnxruntime(RUNNABLE[name])


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_run_is_named(message):
    with pytest.raises(Unreadable, match=f"^unsupported: .*{message}"):
        read(REFUSED[message])


def test_a_sine_keeps_its_frequency_and_its_weights():
    first = dense(2, 4)
    contents = assert_runs_as_onnxruntime(graph([1, 2], first, ("Mul", 30.0), ("Sin",), dense(4, 1)))
    assert contents.settings["frequency"] == 30
    assert np.array_equal(contents.state_dict["layers.0.weight"], first[1].astype(np.float32))
    assert not contents.warnings


def test_half_precision_is_read():
    assert_runs_as_onnxruntime(
        graph([1, 3], dense(3, 4), RELU, dense(4, 2), dtype=np.float16), tolerance=5e-3
    )


def test_channels_last_images_become_channels_first():
    steps = ("Mul", normal(2)), ("Transpose", {"perm": [0, 3, 1, 2]}), conv(2, 4), RELU, *HEAD
    contents = assert_runs_as_onnxruntime(graph(["N", 7, 9, 2], *steps), axes=(0, 3, 1, 2))
    assert contents.settings["input_shape"] == [2, 7, 9]
    assert ["rearranged" in contents.warnings[0], "raw inputs" in contents.warnings[1]] == [True, True]


def test_an_open_image_size_is_left_to_the_user():
    model = graph(["N", 2, "H", "W"], conv(2, 4), RELU, *HEAD)
    assert (
        "input_shape" not in assert_runs_as_onnxruntime(model, (1, 2, 5, 6), input_shape=[2, 5, 6]).settings
    )


class Exported(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.Sequential(
            nn.Conv2d(2, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.GELU(), nn.AdaptiveAvgPool2d(1)
        )
        self.head = nn.Linear(4, 3, bias=False)

    def forward(self, images):
        return self.head(self.convs(images / 2).view(images.size(0), -1)).softmax(1)


@pytest.mark.parametrize("opset", [9, 17])
def test_pytorchs_export_with_computed_shapes_and_weights_as_inputs(opset):
    stream = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}, "keep_initializers_as_inputs": True}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, 2, 7, 9),)
        torch.onnx.export(Exported().eval(), example, stream, dynamo=False, opset_version=opset, **options)
    settings = assert_runs_as_onnxruntime(onnx.load_from_string(stream.getvalue())).settings
    assert (settings["activation"], settings["stride"]) == (["gelu"], [2])


def test_an_output_of_labels_is_left_out_and_a_second_of_scores_is_refused():
    model = graph([1, 3], dense(3, 4), RELU, dense(4, 2))
    model.graph.node.append(helper.make_node("ArgMax", ["3"], ["label"]))
    model.graph.output.append(helper.make_tensor_value_info("label", TensorProto.INT64, None))
    assert "labels" in assert_runs_as_onnxruntime(model).warnings[0]
    model.graph.output.append(helper.make_tensor_value_info("2", TensorProto.FLOAT, None))
    with pytest.raises(Unreadable, match="2 outputs"):
        read(model)


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    model, file = graph([1, 3], dense(3, 4), RELU, dense(4, 2)), tmp_path / "inner" / "model.onnx"
    expected = read(model).state_dict
    file.parent.mkdir()
    onnx.save(model, file, save_as_external_data=True, location="weights", size_threshold=0)
    np.testing.assert_equal(read(model, file).state_dict, expected)
    (file.parent / "weights").rename(tmp_path / "weights")
    (file.parent / "weights").symlink_to(tmp_path / "weights")
    for location in ("weights", "../weights", str(tmp_path / "weights"), "absent", "."):
        model.graph.initializer[0].external_data[0].value = location
        with pytest.raises(Unreadable, match="not a plain file inside"):
            read(model, file)


def test_declared_sizes_are_checked_before_anything_is_allocated():
    huge_weight = graph([1, 3], dense(3, 4), RELU, dense(4, 2))
    huge_weight.graph.initializer[0].dims[0] = 2**40
    for model in (huge_weight, graph([1, 2, 2**20, 2**20], conv(2, 4), *HEAD)):
        with pytest.raises(Unreadable, match=r"^too large"):
            read(model)


def test_a_damaged_file_is_read_or_refused():
    reasons = Counter()
    for name in ("a residual", "Pad", "Erf, halved first", "two classes of scikit-learn"):
        for data in damaged_copies(RUNNABLE[name].SerializeToString(), 150):
            try:
                read_onnx(Path("model.onnx"), data, LIMIT)
            except Unreadable as error:
                reasons[error.reason] += 1
    assert {"corrupt", "unsupported", "unreadable"} <= set(reasons)
    with pytest.raises(Unreadable, match="ONNX model"):
        read_onnx(Path("model.onnx"), b"\x08\x07\x12\x07pytorch" + bytes(64), LIMIT)


def test_a_batch_normalization_with_the_outputs_of_training_is_refused():
    statistics = normal(5), normal(5), normal(5), 1 + normal(5) ** 2
    model = graph(
        ["N", 3], dense(3, 5), ("BatchNormalization", *statistics), ("Relu",), dense(5, 2), opset=11
    )
    assert_runs_as_onnxruntime(model)
    model.graph.node[1].output.extend(["mean", "variance", "saved mean", "saved variance"])
    with pytest.raises(Unreadable, match=r"BatchNormalization.*training mode"):
        read(model)


@pytest.mark.parametrize(("opset", "outputs", "axis"), [(11, 4, 0), (11, 4, -2), (17, 1, 0), (17, 4, 0)])
def test_a_softmax_over_the_batch_is_refused(opset, outputs, axis):
    model = graph(
        ["N", 3], dense(3, 5), ("Relu",), dense(5, outputs), ("Softmax", {"axis": axis}), opset=opset
    )
    with pytest.raises(Unreadable, match=r"Softmax.*over the batch"):
        read(model)


def test_a_tensor_that_nothing_uses_is_named():
    model = graph(["N", 3], dense(3, 5), ("Relu",), dense(5, 2))
    model.graph.initializer.append(numpy_helper.from_array(normal(5, 5).astype(np.float32), "spare"))
    assert "no operator uses 'spare'" in assert_runs_as_onnxruntime(model).warnings[0]
