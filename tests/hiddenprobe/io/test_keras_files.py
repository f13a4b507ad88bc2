"""Files in the layouts of Keras 2 and 3, against plain PyTorch."""

import io
import json
import os
import time
import zipfile
from collections import Counter

import h5py
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.formats.onnx_keras.keras_files import model_json_for, read_keras
from tests.support.model_files import LIMIT, damaged_copies, outputs_of

GENERATOR = torch.Generator().manual_seed(0)
GROUPS = {
    "Dense": "dense",
    "Conv2D": "conv2d",
    "BatchNormalization": "batch_normalization",
    "Sequential": "sequential",
}


def normal(*shape):
    return 0.5 * torch.randn(shape, generator=GENERATOR)


def layer(class_name, name="layer", tensors=None, **config):
    return {"class_name": class_name, "config": {"name": name, **config}, "tensors": tensors or {}}


def dense(name, inputs, units, activation="linear", use_bias=True):
    tensors = {"kernel": normal(inputs, units)} | ({"bias": normal(units)} if use_bias else {})
    return layer("Dense", name, tensors, units=units, activation=activation, use_bias=use_bias)


def conv(name, inputs, **config):
    tensors = {"kernel": normal(3, 3, inputs, 4), "bias": normal(4)}
    return layer("Conv2D", name, tensors, filters=4, kernel_size=[3, 3], padding="same", **config)


def sequential(shape, *layers):
    return layer(
        "Sequential",
        "model",
        layers=[layer("InputLayer", "input", batch_input_shape=[None, *shape]), *layers],
    )


def to_json(model):
    def without_tensors(entries):
        return {key: value for key, value in entries.items() if key != "tensors"}

    return json.dumps(json.loads(json.dumps(model, default=str), object_hook=without_tensors))


def named_tensors(owner):
    tensors = {f"{owner['config']['name']}/{name}:0": tensor for name, tensor in owner["tensors"].items()}
    for inner in owner["config"].get("layers", []):
        tensors |= named_tensors(inner)
    return tensors


def write_keras2(root, model):
    root.attrs["layer_names"] = np.array(
        [owner["config"]["name"] for owner in model["config"]["layers"]], "S"
    )
    for owner in model["config"]["layers"]:
        group = root.create_group(owner["config"]["name"])
        group.attrs["weight_names"] = np.array(list(named_tensors(owner)), "S")
        group.update({name: tensor.numpy() for name, tensor in named_tensors(owner).items()})


def write_keras3(root, model):
    counts = Counter()
    for owner in model["config"]["layers"]:
        name = GROUPS.get(owner["class_name"], "other")
        group = root.create_group(f"layers/{name}_{counts[name]}".removesuffix("_0"))
        counts[name] += 1
        group.update(
            {f"vars/{index}": tensor.numpy() for index, tensor in enumerate(owner["tensors"].values())}
        )
        if "layers" in owner["config"]:
            write_keras3(group, owner)
    root["optimizer/vars/0"] = 7


def saved(folder, model, kind="whole", with_json=True):
    file, stream = folder / {"archive": "a.keras", "weights3": "a.weights.h5"}.get(kind, "a.h5"), io.BytesIO()
    with h5py.File(stream, "w") as root:
        if kind == "whole":
            root.attrs["model_config"] = to_json(model)
            write_keras2(root.create_group("model_weights"), model)
        else:
            (write_keras2 if kind == "weights2" else write_keras3)(root, model)
    file.write_bytes(stream.getvalue())
    if kind == "archive":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("config.json", to_json(model))
            archive.writestr("model.weights.h5", stream.getvalue())
    elif kind != "whole" and with_json:
        (folder / "a.json").write_text(to_json(model))
    return file


def read(file, limit=LIMIT):
    return read_keras(file, file.read_bytes(), limit)


def linear(inputs, owner):
    return inputs @ owner["tensors"]["kernel"] + owner["tensors"].get("bias", 0)


def small():
    return sequential([3], dense("first", 3, 4, "relu"), dense("last", 4, 2))


KINDS = pytest.mark.parametrize("kind", ["whole", "weights2", "weights3", "archive"])


@KINDS
def test_a_nested_dense_model(tmp_path, kind):
    layers = dense("z", 6, 5, "gelu"), dense("y", 5, 4, use_bias=False), dense("x", 4, 2)
    inner = sequential([5], layers[1], layer("LeakyReLU", "leaky", alpha=0.01), layer("Dropout", "drop"))
    model = sequential([2, 3], layer("Flatten", "flat"), layers[0], inner, layers[2], layer("Softmax"))
    inputs = normal(7, 6)
    hidden = functional.leaky_relu(linear(functional.gelu(linear(inputs, layers[0])), layers[1]))
    assert_close(outputs_of(read(saved(tmp_path, model, kind)), inputs), linear(hidden, layers[2]).softmax(1))


@KINDS
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_a_functional_cnn_with_a_residual(tmp_path, kind, data_format):
    shape, axis = ([7, 9, 2], 3) if data_format == "channels_last" else ([2, 7, 9], 1)
    statistics = {"gamma": normal(4), "beta": normal(4), "mean": normal(4), "variance": normal(4).exp()}
    layers = [
        layer("InputLayer", "input", batch_shape=[None, *shape]),
        first := conv("first", 2, strides=[2, 2], activation="tanh", data_format=data_format),
        second := conv("second", 4, data_format=data_format),
        layer("BatchNormalization", "norm", statistics, axis=[axis], epsilon=1e-3),
        layer("Add", "add"),
        layer("ReLU", "relu"),
        layer("GlobalAveragePooling2D", "pool", data_format=data_format),
        head := dense("head", 4, 3),
    ]
    names = [owner["config"]["name"] for owner in layers]
    for index, owner in enumerate(layers):
        sources = ["norm", "first"] if names[index] == "add" else names[:index][-1:]
        calls = [[name, 0, 0, {}] for name in sources]
        if kind in ("weights3", "archive"):
            calls = {"args": [{"config": {"keras_history": [name, 0, 0]}} for name in sources], "kwargs": {}}
        owner.update(name=names[index], inbound_nodes=[calls])
    model = layer("Functional", layers=layers, input_layers=[["input", 0, 0]], output_layers=["head", 0, 0])

    def convolve(maps, owner, stride):
        kernel, bias = owner["tensors"].values()
        return functional.conv2d(maps, kernel.permute(3, 2, 0, 1), bias, stride, 1)

    images, (gamma, beta, mean, variance) = normal(5, 2, 7, 9), statistics.values()
    skip = convolve(images, first, 2).tanh()
    maps = functional.batch_norm(convolve(skip, second, 1), mean, variance, gamma, beta, eps=1e-3) + skip
    contents = read(saved(tmp_path, model, kind))
    assert contents.settings["input_shape"] == [2, 7, 9]
    assert_close(outputs_of(contents, images), linear(maps.relu().mean((2, 3)), head))


@pytest.mark.parametrize("kind", ["weights2", "weights3"])
def test_weights_alone_keep_their_order_and_state_only_the_family(tmp_path, kind):
    layers = [dense(f"dense_{20 - index}", 3, 3) for index in range(12)]
    contents = read(saved(tmp_path, sequential([3], *layers), kind, with_json=False))
    assert contents.settings == {"family": "mlp"}
    assert "no single model JSON" in contents.warnings[0]
    inputs = expected = normal(4, 3)
    for owner in layers:
        expected = linear(expected, owner).tanh()
    assert_close(outputs_of(contents, inputs, activation="tanh", output_activation="tanh"), expected)

    norm = layer("BatchNormalization", "batch_normalization", {"gamma": normal(3), "beta": normal(3)})
    with pytest.raises(Unreadable, match=r"batch_normalization.*to_json"):
        read(saved(tmp_path, sequential([3], norm, *layers), kind, with_json=False))


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (layer("Lambda", "double", function="code"), "Lambda layer 'double'"),
        (layer("ReLU") | {"module": "mine"}, "mine.ReLU layer"),
        (dense("own", 4, 4) | {"module": None}, "custom.Dense layer"),
        (layer("MaxPooling2D"), "MaxPooling2D.*global average"),
        (layer("Activation", activation="softsign"), "activation, softsign"),
        (layer("Activation", activation="leaky_relu"), "slope is 0.2"),
        (layer("ReLU", max_value=6), "max_value"),
    ],
)
def test_a_layer_that_cannot_be_run_is_named(tmp_path, middle, message):
    with pytest.raises(Unreadable, match=f"^unsupported: .*{message}"):
        read(saved(tmp_path, sequential([3], dense("first", 3, 4), middle, dense("last", 4, 2))))


@pytest.mark.parametrize("kind", ["weights2", "weights3"])
@pytest.mark.parametrize("layers", [[dense("a", 3, 4)], [dense("a", 3, 5), dense("b", 5, 2)]])
def test_the_json_of_another_model_is_refused(tmp_path, kind, layers):
    file = saved(tmp_path, small(), kind)
    (tmp_path / "a.json").write_text(to_json(sequential([3], *layers)))
    with pytest.raises(Unreadable, match=r"architecture in a\.json"):
        read(file)


def test_the_folders_json_follows_changes_and_is_not_listed_again(tmp_path, monkeypatch):
    file, text = tmp_path / "a.h5", to_json(small())
    (tmp_path / "notes.json").write_text("[1]")
    assert model_json_for(file) is None
    (tmp_path / "model.json").write_text(text)
    assert model_json_for(file) == tmp_path / "model.json"
    (tmp_path / "notes.json").write_text(text)
    assert model_json_for(file) is None
    (tmp_path / "a.json").write_text(text)
    assert model_json_for(file) == tmp_path / "a.json"

    later, listings, listdir = time.time_ns() + 10**10, [], os.listdir
    monkeypatch.setattr(time, "time_ns", lambda: later)
    monkeypatch.setattr(os, "listdir", lambda folder: listings.append(folder) or listdir(folder))
    assert {model_json_for(tmp_path / f"{index}.h5") for index in range(20)} == {None}
    assert listings == [tmp_path]


def virtual(group, name, other):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource(other, "values", (4,))
    group.create_virtual_dataset(name, layout)


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda group, name, other: group.update({name: h5py.ExternalLink(other, "values")}), "is a link"),
        (lambda group, name, other: group.update({name: h5py.SoftLink(f"/{name}")}), "is a link"),
        (lambda group, name, other: group.create_dataset(name, (4,), "f4", external=other), "another file"),
        (virtual, "another file"),
        (lambda group, name, other: group.create_dataset(name, (2**40,), "f4", chunks=(4,)), "too large"),
        (lambda group, name, other: group.update({"cycle": group}), "lacks the tensor"),
    ],
)
def test_a_tensor_must_be_within_the_file_and_the_limit(tmp_path, replace, message):
    file, name, other = saved(tmp_path, small()), "model_weights/first/first/bias:0", str(tmp_path / "other")
    with h5py.File(other, "w") as root:
        root["values"] = np.ones(4, "f4")
    with h5py.File(file, "r+") as root:
        del root[name]
        replace(root, name, other)
    with pytest.raises(Unreadable, match=message):
        read(file)


def test_an_archive_is_not_unpacked_past_the_limit(tmp_path):
    file = saved(tmp_path, small(), "archive")
    with pytest.raises(Unreadable, match=r"^too large"):
        read(file, limit=file.stat().st_size)


def test_other_hdf5_files_are_not_called_corrupt(tmp_path):
    with h5py.File(tmp_path / "table.h5", "w") as root:
        root["temperatures"] = np.ones(4)
    with pytest.raises(
        Unreadable, match=r"^unsupported: it is an HDF5 file, but holds no weights of a Keras"
    ):
        read(tmp_path / "table.h5")


@KINDS
def test_a_damaged_file_is_read_or_refused(tmp_path, kind):
    file, reasons = saved(tmp_path, small(), kind), Counter()
    for data in (b"\x89HDF\r\n\x1a\n" + bytes(64), *damaged_copies(file.read_bytes(), 60)):
        try:
            read_keras(file, data, LIMIT)
        except Unreadable as error:
            reasons[error.reason] += 1
    assert reasons["corrupt"] >= 10


@pytest.mark.timeout(20, method="thread")
def test_damage_that_would_hang_or_crash_hdf5_is_refused(tmp_path):
    file = saved(tmp_path, small())
    data = file.read_bytes()
    entry = data.index(b"GCOL") + 16
    with pytest.raises(Unreadable, match="heap of strings"):
        read_keras(file, data[:entry] + bytes(16) + data[entry + 16 :], LIMIT)
    string_type = data.index(b"\x19\x01", data.index(b"model_config"))
    with pytest.raises(Unreadable, match=r"^corrupt"):
        read_keras(file, data[:string_type] + b"\x19\x07" + data[string_type + 2 :], LIMIT)
