"""The family onnx gives onnxruntime's outputs, and the exported module's own activations."""

import gzip
import warnings

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn
from torch.testing import assert_close

import hiddenprobe
from hiddenprobe import InputError
from hiddenprobe.networks.families.onnx import describe
from tests.support.commands import hiddenprobe as command

FAMILY = {"family": "onnx"}


class Residual(nn.Module):
    """It has all that the family cnn lacks: pooling, a flattened map, and two dense layers."""

    def __init__(self, shift=0.0):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.dense, self.head = nn.Linear(36, 7), nn.Linear(7, 3)
        self.head.bias.data += shift

    def activations(self, images):
        first = self.first(images).relu()
        pooled = nn.functional.max_pool2d(first, 2)
        second = (pooled + self.second(pooled)).relu()
        return first, second, self.dense(second.flatten(1)).tanh()

    def forward(self, images):
        return self.head(self.activations(images)[-1])


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(11, 4), nn.Linear(4, 6), nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask, extra):
        states = (self.mix(self.embed(input_ids)).relu() * attention_mask[..., None]).mean(1)
        logits = self.head(torch.cat([states, extra], 1))
        return logits, logits.softmax(1), logits.argmax(1)


def export(model, file, *inputs, **options):
    file.parent.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), inputs or (torch.zeros(1, 1, 6, 6),), file, dynamo=False, **options)
    return file


def graph_file(file, nodes, initializers=(), domains=()):
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2])] for name in "xy")
    opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(domain, 1) for domain in domains)]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    file.write_bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())
    return file


@pytest.mark.parametrize("form", ["batch of 1", "batch of 3", "open batch", "gzip", "external data"])
@torch.no_grad()
def test_a_trace_has_the_outputs_and_the_activations(tmp_path, form):
    model, probes = Residual(), torch.randn(5, 1, 6, 6)
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}} if form == "open batch" else {}
    file = export(model, tmp_path / "a.onnx", probes[: 3 if form == "batch of 3" else 1], **axes)
    if form == "gzip":
        (tmp_path / "a.onnx.gz").write_bytes(gzip.compress(file.read_bytes()))
        file = tmp_path / "a.onnx.gz"
    if form == "external data":
        onnx.save(onnx.load(file), file, save_as_external_data=True, location="a.data", size_threshold=0)
    result, activations = hiddenprobe.trace(file, probes), model.activations(probes)
    channels = [each.reshape(5, each.shape[1], -1) for each in activations]
    assert_close(result.output[0], model(probes))
    assert_close(result.hidden[0, ..., 0].T, torch.cat([each.mean(2) for each in channels], 1))
    stds = torch.cat([each.std(2, correction=0) for each in channels], 1)
    assert_close(result.hidden[0, ..., 1].T, stds, atol=1.1e-3, rtol=0)


def test_several_inputs_are_one_flat_probe_and_several_outputs_are_joined(tmp_path):
    names, ids = ["input_ids", "attention_mask", "extra"], torch.ones(1, 5, dtype=torch.int64)
    file = export(Tagger(), tmp_path / "a.onnx", ids, ids.clone(), torch.zeros(1, 2), input_names=names)
    with pytest.warns(UserWarning, match="left out, since they are labels"):
        result = hiddenprobe.trace(file, 32)
    probes, session = result.probes["input"].numpy(), onnxruntime.InferenceSession(file)
    assert set(probes[:, :5].flat) == set(range(11))
    for probe, output in zip(probes[:, None], result.output[0], strict=True):
        feeds = dict(zip(names, (probe[:, :5].astype(np.int64), ids.numpy(), probe[:, 5:]), strict=True))
        np.testing.assert_allclose(output, np.concatenate(session.run(None, feeds)[:2], 1)[0], atol=1e-6)
    with pytest.raises(InputError, match="'input_ids' takes whole numbers"):
        hiddenprobe.trace(file, probes + 0.5)


def test_an_open_size_is_the_settings(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)
    )
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    file = export(model, tmp_path / "a.onnx", torch.zeros(1, 2, 5, 5), input_names=["x"], dynamic_axes=axes)
    with pytest.warns(UserWarning, match=r"run at \[2, 64, 64\] unless you set 'input_shape'"):
        hiddenprobe.trace(file, 2)
    predictor = hiddenprobe.fit([file] * 2, [0, 1], FAMILY | {"input_shape": [2, 7, 9]}, probes=4)
    assert predictor.probes["input"].shape == (4, 2, 7, 9)
    with pytest.raises(InputError, match=r"it takes \[2, 7, 9\], but 'input_shape' is \[3, 7, 9\]"):
        predictor(file, input_shape=[3, 7, 9])


@pytest.mark.parametrize("method", ["hiddenprobe", "hiddenprobe-cached", "statnn"])
def test_a_fit_learns_and_its_saved_form_predicts(tmp_path, method):
    torch.manual_seed(0)
    shifts = np.linspace(0, 3, 16)
    files = [export(Residual(shift), tmp_path / f"{index}.onnx") for index, shift in enumerate(shifts)]
    options = {"size": "small", "epochs": 60} if method == "statnn" else {"probes": 8}
    hiddenprobe.fit(files[::2], shifts[::2], FAMILY, method=method, split=["train"] * 8, **options).save(
        tmp_path / "p"
    )
    assert (
        np.corrcoef(hiddenprobe.load_predictor(tmp_path / "p").predict(files[1::2]).values, shifts[1::2])[
            0, 1
        ]
        > 0.5
    )


def test_compare_needs_no_settings_and_a_bad_file_stops_no_other(tmp_path):
    model = Residual()
    for name, each in {"a": model, "b": model, "c": Residual()}.items():
        export(each, tmp_path / f"runs/{name}.onnx")
    (tmp_path / "runs/cut.onnx").write_bytes((tmp_path / "runs/a.onnx").read_bytes()[:500])
    graph_file(
        tmp_path / "runs/own.onnx", [helper.make_node("Mine", ["x"], ["y"], domain="mine")], domains=["mine"]
    )
    error = command("compare", tmp_path / "runs", f"--output={tmp_path}/out", expect=2).err
    assert "cut.onnx: corrupt" in error
    assert "Custom operators are never loaded" in " ".join(error.split())
    duplicates = pl.read_parquet(tmp_path / "out/networks.parquet")["duplicate_of"]
    assert duplicates.is_null().to_list() == [False, False, True]


@pytest.mark.parametrize("location", ["../secret", "link", "ABSOLUTE"])
@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_external_data_must_lie_inside_the_models_folder(tmp_path, location, place):
    (tmp_path / "secret").write_bytes(bytes(8))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to(tmp_path / "secret")
    tensor = TensorProto(name="w", dims=[2], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location.replace("ABSOLUTE", str(tmp_path / "secret")))
    nodes = [
        helper.make_node("Constant", [], ["w"], value=tensor),
        helper.make_node("Add", ["x", "w"], ["y"]),
    ]
    parts = (nodes[1:], [tensor]) if place == "initializer" else (nodes,)
    with pytest.raises(InputError, match="not a plain file inside the model's own folder"):
        hiddenprobe.trace(graph_file(tmp_path / "model/a.onnx", *parts), 2)


def test_a_graph_that_never_ends_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(describe, "MAX_TRIAL_SECONDS", 0.2)
    value = helper.make_tensor_value_info
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Neg", ["last"], ["next"])],
        "body",
        [value("step", TensorProto.INT64, []), value("go", TensorProto.BOOL, []), value("last", 1, [1, 2])],
        [value("on", TensorProto.BOOL, []), value("next", TensorProto.FLOAT, [1, 2])],
    )
    file = graph_file(tmp_path / "a.onnx", [helper.make_node("Loop", ["", "", "x"], ["y"], body=body)])
    with pytest.raises(InputError, match=r"past the limit of 0.2 seconds"):
        hiddenprobe.trace(file, 2)


def test_the_families_of_plain_networks_point_to_this_one(tmp_path):
    with pytest.warns(UserWarning, match=r"weights alone.*MaxPool.*The family onnx runs any graph"):
        hiddenprobe.compare([export(Residual(), tmp_path / "a.onnx")] * 2, {"family": "cnn"})
