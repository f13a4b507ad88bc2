"""The library from Python, and the `predict` command, neither of which starts Ray."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import kendalltau
from torch import nn

import hiddenprobe
from hiddenprobe import InputError
from tests.support.commands import REPOSITORY
from tests.support.commands import hiddenprobe as command
from tests.support.manual import blocks_in
from tests.support.models import Attending, ResNet, mlp, shifted_mlps, trained_like

TANH = {"family": "mlp", "activation": "tanh"}
QUICK = {"size": "small", "probes": 4, "epochs": 1}
MODULE = {"family": "module", "factory": "tests.support.models:ResNet", "input_shape": [2, 8, 8]}


@pytest.fixture(scope="module")
def predictor():
    return hiddenprobe.fit(*shifted_mlps(120), TANH, size="small", probes=8, epochs=10, batch_size=16)


@pytest.fixture
def saved(predictor, tmp_path, monkeypatch):
    """A working folder with a predictor and three checkpoints."""
    monkeypatch.chdir(tmp_path)
    predictor.save("predictor")
    models, _ = shifted_mlps(3, seed=1)
    (tmp_path / "new").mkdir()
    for index, model in enumerate(models):
        torch.save(model.state_dict(), f"new/{index}.pt")
    return models


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (REPOSITORY / "docs/guide/use-python.md").read_text(), {}
    for block in blocks_in("docs/guide/use-python.md", "python"):
        exec(block, names)
    assert names["guess"] == pytest.approx(0.8, abs=0.2)
    assert [
        name for name in hiddenprobe.__all__ if f"`{name}" not in text or not getattr(hiddenprobe, name)
    ] == []


def test_a_fit_learns_and_its_saved_form_predicts_the_same(predictor, saved):
    models, labels = shifted_mlps(40, seed=2)
    predictions, loaded = predictor.predict(models), hiddenprobe.load_predictor("predictor")
    assert kendalltau(labels, predictions.values).statistic > 0.6
    assert predictions.unfamiliar.sum() <= 2  # the limits are set for 2% of false alarms
    assert (loaded.predict(models).values == predictions.values).all()
    assert loaded("new/1.pt") == predictor(saved[1]) == predictor(saved[1].state_dict())
    *_, head = (layer for layer in predictor._predictor.modules() if isinstance(layer, nn.Linear))
    assert (
        abs(np.corrcoef(head(torch.tensor(predictions.embeddings)).detach()[:, 0], predictions.values)[0, 1])
        > 0.9999
    )


@pytest.mark.parametrize("method", ["hiddenprobe", "hiddenprobe-cached", "statnn"])
def test_a_network_far_outside_the_zoo_brings_a_warning(method):
    models, labels = shifted_mlps(20)
    trained = hiddenprobe.fit(models, labels, TANH, method=method, size="small", epochs=1)
    models[0][-1].weight.data *= 100
    with pytest.warns(UserWarning, match="network 0 lies far outside"):
        assert trained.predict(models[:3]).unfamiliar.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("widths", "message"), [((4, 8, 2), r"input_shape \(4,\)"), ((3, 8, 5), "outputs 5")]
)
def test_a_network_of_another_shape_is_refused(predictor, widths, message):
    with pytest.raises(InputError, match=message):
        predictor(mlp(*widths))


def test_predict_prints_or_writes_and_loads_no_ray(predictor, saved):
    expected = predictor.predict(saved)
    assert re.search(rf"new/2.pt +{expected.values[2]:.4g}", command("predict", "predictor", "new").out)
    script = (
        "import sys; from pipeline.cli import main\ntry: main()\nfinally: assert 'ray' not in sys.modules"
    )
    arguments = ["predict", "predictor", "new", "--output", "out.csv", "--embeddings"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    rows = pl.read_csv("out.csv")
    assert rows["file"].to_list() == ["new/0.pt", "new/1.pt", "new/2.pt"]
    np.testing.assert_allclose(rows["prediction"], expected.values, atol=1e-6)
    np.testing.assert_allclose(rows.select("^embedding_.*$"), expected.embeddings, atol=1e-5)


def test_a_bad_checkpoint_is_named_and_the_others_are_still_scored(saved, tmp_path):
    (tmp_path / "new/1.pt").write_text("not one")
    torch.save(mlp(4, 8, 2).state_dict(), "new/wide.pt")
    result = command("predict", "predictor", "new", "--output", "out.parquet", expect=2)
    assert "new/1.pt: other format: it is text" in result.err
    assert "new/wide.pt has input_shape (4,)" in result.err
    assert pl.read_parquet("out.parquet")["file"].to_list() == ["new/0.pt", "new/2.pt"]


def test_a_setting_that_varied_in_the_zoo_must_be_given(predictor, saved, tmp_path):
    edit(
        tmp_path / "predictor",
        lambda description: description["zoo"].update(
            shared={"family": "mlp"}, varying=["activation", "frequency"]
        ),
    )
    assert "more than one activation" in command("predict", "predictor", "new", expect=2).err
    (tmp_path / "settings.csv").write_text("file,activation\n1.pt,ReLU\n")
    command(
        "predict", "predictor", "new", "--set=activation=tanh", "--settings=settings.csv", "--output=out.csv"
    )
    expected = [
        predictor(model, activation=name) for model, name in zip(saved, ("tanh", "relu", "tanh"), strict=True)
    ]
    assert expected[1] != predictor(saved[1])
    np.testing.assert_allclose(pl.read_csv("out.csv")["prediction"], expected, atol=1e-6)


def test_classes_get_probabilities_and_stay_text_in_csv(saved, tmp_path):
    hiddenprobe.fit(saved * 2, ["=1+1", "b", "b"] * 2, TANH, **QUICK).save("classes")
    (tmp_path / "new/0.pt").rename("@a.pt")
    command("predict", "classes", "@a.pt", "--output", "out.csv")
    with open("out.csv") as file:
        (row,) = csv.DictReader(file)
    probabilities = {name: float(row[f"probability_{name}"]) for name in ("=1+1", "b")}
    assert sum(probabilities.values()) == pytest.approx(1)
    assert (row["file"], row["prediction"]) == (
        "'@a.pt",
        max(probabilities, key=probabilities.get).replace("=", "'="),
    )


def edit(folder, change):
    description = json.loads((folder / "predictor.json").read_text())
    change(description)
    (folder / "predictor.json").write_text(json.dumps(description))


def test_a_predictor_never_imports_code_that_it_names(saved, tmp_path):
    (tmp_path / "trap.py").write_text("open('ran', 'w')\ndef f(): ...")
    models = [trained_like(ResNet) for _ in range(6)]
    trained = hiddenprobe.fit(models, range(6), MODULE, method="probegen", **QUICK)
    torch.save(models[0].state_dict(), "a.pt")
    traps = {
        "--factory": lambda description: [
            description["zoo"][part].update(factory="trap:f") for part in ("largest", "shared")
        ],
        "--method": lambda description: description.update(method="trap:f"),
        "damaged": lambda description: description["settings"].update(match="trap:f"),
    }
    for message, trap in traps.items():
        trained.save(folder := tmp_path / message.strip("-"))
        edit(folder, trap)
        assert message in command("predict", folder, "a.pt", expect=2).err
    shown = command("predict", "factory", "a.pt", "--factory", MODULE["factory"]).out
    assert f"{trained(models[0]):.4g}" in shown
    assert hiddenprobe.load_predictor("factory", factory=ResNet)(models[0]) == trained(models[0])
    with pytest.raises(InputError, match="makes another model"):
        hiddenprobe.load_predictor("factory", factory=lambda: ResNet(5))
    assert not (tmp_path / "ran").exists()


class Siren(nn.Sequential):
    def forward(self, inputs):
        for layer in self:
            inputs = torch.sin(30 * layer(inputs))
        return inputs


def test_a_factory_that_computes_something_else_is_refused(tmp_path):
    def fitted(factory, shape):
        architecture = {"family": "module", "factory": factory, "input_shape": shape}
        hiddenprobe.fit([factory() for _ in range(6)], range(6), architecture, **QUICK).save(tmp_path)

    def with_other_pooling():
        model = ResNet()
        model.pool = nn.AvgPool2d(2)
        return model

    def deep_siren():
        return Siren(*(nn.Linear(4, 4) for _ in range(6)))

    for factory, changed, shape in [
        (lambda: mlp(3, 8, 2), lambda: mlp(3, 8, 2, activation=nn.ReLU), [3]),
        (lambda: mlp(3, 8, 2), lambda: mlp(3, 8, 2).append(nn.Softmax(1)), [3]),
        (ResNet, with_other_pooling, [2, 8, 8]),
        (Attending, None, [4, 5]),  # each instance draws other buffers
        (deep_siren, None, [4]),
    ]:
        fitted(factory, shape)
        hiddenprobe.load_predictor(tmp_path, factory=factory)
        if changed:
            with pytest.raises(InputError, match="computes other outputs"):
                hiddenprobe.load_predictor(tmp_path, factory=changed)

    # Another CPU rounds differently, which a deep SIREN turns into wholly other numbers.
    edit(tmp_path, lambda description: description["factory_check"][-1].reverse())
    hiddenprobe.load_predictor(tmp_path, factory=deep_siren)


def test_the_callers_precision_and_modes_change_no_number_and_are_left_as_they_were():
    models, labels = shifted_mlps(12)
    switches = []

    class Watching(nn.Sequential):
        def forward(self, inputs):
            if len(inputs) == QUICK["probes"]:
                switches.append((torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()))
            return super().forward(inputs)

    def numbers():
        architecture = {"family": "module", "factory": lambda: Watching(*models[0]), "input_shape": [3]}
        return hiddenprobe.fit(models, labels, architecture, **QUICK).predict(models).values.tolist()

    expected = numbers()
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert numbers() == expected
        assert (torch.get_float32_matmul_precision(), torch.get_default_dtype()) == ("medium", torch.float64)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert set(switches) == {(False, "highest")}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new", "new"], "is not a predictor"),
        (["new/0.pt", "new"], "is not a predictor"),
        (["predictor", "absent"], "no such file"),
        (["predictor", "new", "--output=new/0.pt"], "must end in .csv or .parquet"),
        (["predictor", "new", "--distributed"], "needs --output FILE.parquet"),
        (["predictor", "new", "--set=activaton=relu"], "Did you mean 'activation'"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(saved, arguments, message):
    assert message in command("predict", *arguments, expect=2).err


@pytest.mark.filterwarnings("error:std")
def test_outputs_alone_fit_without_a_warning_from_pytorch():
    models, labels = shifted_mlps(20)
    trained = hiddenprobe.fit(models, labels, TANH, cached=True, size="small", layers=[])
    assert np.isfinite(trained.predict(models).values).all()
