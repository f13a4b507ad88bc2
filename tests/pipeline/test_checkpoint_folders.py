"""Folders as trainers and exporters leave them, through `run`, `predict` and `recover`."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import onnx
import polars as pl
import pytest
import safetensors.torch
import torch
from onnx import helper, numpy_helper

import hiddenprobe
from tests.support.commands import Project
from tests.support.commands import hiddenprobe as command
from tests.support.miniatures import saved, zipped
from tests.support.models import shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}
MODELS, LABELS = shifted_mlps(10)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("zoo").mkdir()


def project_of(names, architecture):
    Path("labels.csv").write_text("\n".join(["file,shift", *map("{},{}".format, names, LABELS)]))
    zoo = {"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "shift"}
    methods = {"hiddenprobe-cached": {"size": "small"}}
    document = {"zoo": zoo | {"architecture": architecture}, "methods": methods}
    return Project(Path.cwd(), document | {"probes": {"count": 4}, "train": {"epochs": 1}})


def write_shards(model, folder):
    folder.mkdir(exist_ok=True)
    state = model.state_dict()
    places = {name: f"model-{name[0]}.safetensors" for name in state}
    for shard in set(places.values()):
        safetensors.torch.save_file(
            {name: state[name] for name in state if places[name] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def scores(predictor, *flags):
    output = command("predict", predictor, "zoo", "--output=out.csv", *flags)
    return dict(pl.read_csv("out.csv").select("file", "prediction").rows()), output.err


def test_predict_scores_each_network_once_and_names_the_rest():
    predictor = hiddenprobe.fit(MODELS, LABELS, TANH, method="statnn", width=4, epochs=1)
    predictor.save("predictor")
    networks = {
        "a.bin": saved(MODELS[0].state_dict()),
        "b.pth.tar": saved({"model": MODELS[1].state_dict(), "ema": MODELS[0].state_dict()}),
        "c.zip": zipped({"policy.pth": saved(MODELS[2].state_dict())}),
    }
    strays = {
        "adam.pt": saved(torch.optim.Adam(MODELS[0].parameters()).state_dict()),
        "rng_state_0.pth": saved({"cpu": torch.get_rng_state()}),
        "statistics.pkl": pickle.dumps({"mean": np.ones(3), "covariance": np.eye(3)}),
        "photos.zip": zipped({"a.png": b""}),
        "tokens.bin": bytes(range(200, 250)),
    }
    for name, data in (networks | strays).items():
        Path("zoo", name).write_bytes(data)
    with h5py.File("zoo/data.h5", "w") as file:
        file["images"] = np.ones((2, 2))
    write_shards(MODELS[3], Path("zoo/d"))

    by_file, warnings = scores("predictor")
    assert list(by_file) == [f"zoo/{name}" for name in (*networks, "d/model.safetensors.index.json")]
    assert list(by_file.values()) == pytest.approx(predictor.predict(MODELS[:4]).values)
    for told in (*strays, "data.h5", "'state_key' chooses (1): zoo/b.pth.tar"):
        assert told in warnings
    command("predict", "predictor", "zoo/b.pth.tar", "--set=state_key=ema", "--output=out.csv")
    assert pl.read_csv("out.csv")["prediction"][0] == pytest.approx(by_file["zoo/a.bin"])
    assert "statistics.pkl" in command("recover", "zoo", "--set=activation=tanh", "--limit=1").out

    assert "zip of 'a.png'" in command("predict", "predictor", "zoo/photos.zip", expect=2).err
    Path("zoo/a.bin").write_bytes(networks["a.bin"][:-50])
    assert "a.bin: corrupt" in command("predict", "predictor", "zoo", expect=2).err


def test_a_zoo_reads_shards_notices_their_changes_and_reports_its_choices():
    for index, model in enumerate(MODELS[2:], 2):
        torch.save({"model": model.state_dict(), "ema": MODELS[0].state_dict()}, f"zoo/{index}.pt")
    write_shards(MODELS[0], Path("zoo/0"))
    write_shards(MODELS[1], Path("zoo/1"))
    project = project_of(["0", "1/model.safetensors.index.json", *(f"{n}.pt" for n in range(2, 10))], TANH)
    told = "'state_key' chooses (8): 2.pt"
    assert told in project.run("--dry-run").out
    assert told in project.run().out
    assert any(told in note for note in project.summary("report")["notes"])
    stored = project.table("ingest").filter(model_id="0/model.safetensors.index.json")["weights"][0]
    assert stored.to_list() == torch.nn.utils.parameters_to_vector(MODELS[0].parameters()).tolist()
    assert "ingest" not in project.not_done()
    write_shards(MODELS[5], Path("zoo/0"))
    assert "ingest" in project.not_done()


def write_onnx(model, file, activation="Tanh", **options):
    nodes, value = [], "x"
    for name, layer in model.named_children():
        if isinstance(layer, torch.nn.Linear):
            nodes.append(
                helper.make_node("Gemm", [value, f"{name}.weight", f"{name}.bias"], [name], transB=1)
            )
        else:
            nodes.append(helper.make_node(activation, [value], [name]))
        value = name
    ends = {"x": model[0].in_features, value: model[-1].out_features}
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, n]) for name, n in ends.items())
    tensors = [numpy_helper.from_array(tensor.numpy(), name) for name, tensor in model.state_dict().items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "mlp", [x], [y], tensors)), file, **options)


def write_keras(model, file, activation="tanh"):
    """Write the weights alone, and the architecture in a JSON file beside them."""
    layers = []
    with h5py.File(file, "w") as stored:
        for index, linear in enumerate(model[::2]):
            name, is_last = f"dense_{index}", linear is model[-1]
            config = {
                "name": name,
                "units": linear.out_features,
                "activation": "linear" if is_last else activation,
            }
            layers.append({"class_name": "Dense", "config": config})
            group = stored.create_group(name)
            group["kernel:0"], group["bias:0"] = (
                linear.weight.detach().numpy().T,
                linear.bias.detach().numpy(),
            )
            group.attrs["weight_names"] = [b"kernel:0", b"bias:0"]
        stored.attrs["layer_names"] = [layer["config"]["name"].encode() for layer in layers]
    layers[0]["config"]["batch_input_shape"] = [None, model[0].in_features]
    Path(file).with_suffix(".json").write_text(
        json.dumps({"class_name": "Sequential", "config": {"layers": layers}})
    )


def test_onnx_and_keras_files_need_only_a_family():
    names = [f"{index}.{'h5' if index % 2 else 'onnx'}" for index in range(10)]
    for model, name in zip(MODELS, names, strict=True):
        (write_keras if name.endswith("h5") else write_onnx)(model, f"zoo/{name}")
    external = {"save_as_external_data": True, "location": "0.bin", "size_threshold": 0}
    write_onnx(MODELS[0], "zoo/0.onnx", **external)
    project = project_of(names, {"family": "mlp"})
    project.run()
    folder = project.status()["predictors"][0]["path"]
    predictor = hiddenprobe.load_predictor(folder)
    by_file, warnings = scores(folder)
    assert list(by_file.values()) == pytest.approx(predictor.predict(MODELS).values, abs=1e-5)
    assert "skipped" not in warnings

    for companion in (Path("zoo/0.bin"), Path("zoo/1.json")):
        content = companion.read_bytes()
        companion.write_bytes(content + b" ")
        assert "ingest" in project.not_done()
        companion.write_bytes(content)
        assert "ingest" not in project.not_done()
    assert "of the family mlp" in project.run("zoo.architecture.family=cnn", "--dry-run", expect=2).err


def test_a_files_own_settings_outrank_others():
    files = [f"zoo/{index}.onnx" for index in range(10)]
    for index, (model, file) in enumerate(zip(MODELS, files, strict=True)):
        write_onnx(model, file, "Relu" if index < 3 else "Tanh")
    with pytest.warns(UserWarning, match=r"own 'activation' is followed.*\(3\): zoo/0.onnx"):
        predictor = hiddenprobe.fit(files, LABELS, TANH, size="small", epochs=1)
    assert (
        predictor(files[0])
        == predictor(MODELS[0], activation="relu")
        != predictor(MODELS[0], activation="tanh")
    )
    with pytest.raises(hiddenprobe.InputError, match="Give the setting 'activation'"):
        predictor(MODELS[0])
