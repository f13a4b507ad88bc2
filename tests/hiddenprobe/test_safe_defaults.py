"""What `fit`, `predict` and `save` give, keep and leave alone when nothing is set."""

import errno
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import safetensors.torch
import torch

import hiddenprobe
from hiddenprobe import InputError, RunError
from hiddenprobe.core.storage import Location
from tests.support.commands import hiddenprobe as command
from tests.support.models import mlp, shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}
QUICK = {"probes": 16, "picture": 0}
MODELS, SHIFTS = shifted_mlps(24)


def fit(labels=SHIFTS, **options):
    return hiddenprobe.fit(MODELS, labels, TANH, **QUICK | options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    "classes", [(False, True), (-1, 10), (0.5, 2.0), ("0", "1"), ("false", "true")], ids=str
)
def test_a_class_comes_back_in_the_type_that_it_was_given_in(classes, tmp_path):
    labels = [classes[shift > 0.5] for shift in SHIFTS]
    fit(labels, task="classification").save(tmp_path)
    predictor, extremes = hiddenprobe.load_predictor(tmp_path), np.argsort(SHIFTS)[[0, -1]]
    assert [repr(predictor(MODELS[row])) for row in extremes] == list(map(repr, classes))


@pytest.mark.parametrize("step", ["write", "move_to"])
def test_a_save_that_fails_half_way_leaves_the_earlier_predictor(tmp_path, monkeypatch, step):
    fit().save(tmp_path)
    before, original, calls = contents(tmp_path), getattr(Location, step), []

    def second_fails(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        original(*arguments)

    other = fit(SHIFTS[::-1])
    monkeypatch.setattr(Location, step, second_fails)
    with pytest.raises(RunError, match="No space left"):
        other.save(tmp_path)
    assert contents(tmp_path) == before


def test_the_files_of_two_predictors_do_not_load_as_one(tmp_path):
    for name, labels in (("a", SHIFTS), ("b", SHIFTS[::-1])):
        fit(labels).save(tmp_path / name)
    (tmp_path / "b/weights.safetensors").replace(tmp_path / "a/weights.safetensors")
    with pytest.raises(InputError, match="not the one that was saved with"):
        hiddenprobe.load_predictor(tmp_path / "a")


@pytest.mark.parametrize("count", [3, 24])
def test_no_unit_of_a_training_network_follows_from_a_saved_predictor(tmp_path, count):
    torch.manual_seed(0)
    networks = [mlp(12, 16, 2) for _ in range(count)]
    predictor = hiddenprobe.fit(networks, range(count), TANH, probes=64)
    predictor.save(tmp_path)
    probes = np.pad(predictor.probes["input"], [(0, 0), (0, 1)], constant_values=1)

    def nearest_unit(responses):
        solved = np.linalg.lstsq(probes, np.arctanh(responses.double().numpy()).T)[0].T[:, :-1]
        weights = torch.cat([network[0].weight.data for network in networks]).numpy()
        return (np.linalg.norm(solved[:, None] - weights, axis=2) / np.linalg.norm(weights, axis=1)).min()

    assert nearest_unit(hiddenprobe.trace(networks[0], probes[:, :-1], ["1"]).hidden[0, :, :, 0]) < 1e-3
    assert (
        nearest_unit(safetensors.torch.load_file(tmp_path / "weights.safetensors")["typical.hidden"][..., 0])
        > 0.3
    )


@pytest.mark.parametrize(
    "column",
    [
        lambda name, values: values,
        lambda name, values: pd.Series(values, name=name),
        lambda name, values: pd.DataFrame({name: values}),
        pl.Series,
        lambda name, values: pl.DataFrame({name: values}).to_arrow(),
    ],
    ids=["list", "series", "frame", "polars", "arrow"],
)
def test_predictors_of_two_quantities_are_not_averaged(tmp_path, column):
    losses = [500 - 400 * shift for shift in SHIFTS]
    for folder, name, labels, seed in (
        ("a", "acc", SHIFTS, 0),
        ("b", "acc", SHIFTS, 1),
        ("c", "loss", losses, 0),
    ):
        fit(column(name, labels), seed=seed).save(tmp_path / folder)
    assert 0 < hiddenprobe.load_predictor([tmp_path / "a", tmp_path / "b"])(MODELS[0]) < 1
    with pytest.raises(InputError, match="cannot be averaged"):
        hiddenprobe.load_predictor([tmp_path / "a", tmp_path / "c"])
    target = json.loads((tmp_path / "c/predictor.json").read_text())["fit"]["target"]
    assert target == (None if isinstance(column("", []), list) else "loss")


def test_a_fit_in_bfloat16_is_the_same_inside_the_callers_autocast():
    options = {"head": "neural", "size": "small", "precision": "bfloat16", "epochs": 4}
    with torch.autocast("cpu", torch.bfloat16):
        inside = fit(**options).curve
    assert inside == fit(**options).curve


@pytest.mark.parametrize("head", ["kernel", "neural"])
def test_the_callers_generators_and_default_device_are_neither_used_nor_changed(tmp_path, monkeypatch, head):
    def results():
        fit(head=head, epochs=2, probe_seed=1).save(tmp_path)
        predictor, comparison = hiddenprobe.load_predictor(tmp_path), hiddenprobe.compare(MODELS[:2], TANH)
        numbers = (
            predictor.predict(MODELS).values,
            predictor.explain(MODELS[:2]).layers,
            comparison.similarity,
        )
        traced = hiddenprobe.trace(MODELS[0], predictor.probes["input"])
        return [array.tolist() for array in (*numbers, traced.output)], comparison.probes, comparison.layers

    expected, state = results(), torch.manual_seed(5).get_state()
    for name in ("manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda seed: pytest.fail("a GPU's generator was seeded"))
    with torch.device("meta"):
        assert results() == expected
        assert torch.empty(0).is_meta
    assert torch.equal(torch.get_rng_state(), state)


def test_control_codes_in_names_are_shown_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\x1b]0;title\x07\x9b"
    fit([code if shift > 0.5 else "plain" for shift in SHIFTS]).save("predictor")
    Path("zoo").mkdir()
    for row in np.argsort(SHIFTS)[[0, -1]]:
        torch.save(MODELS[row].state_dict(), f"zoo/{code}{row}.pt")
    for name in ("broken.pt", "notes.txt"):
        Path("zoo", code + name).write_text("no network")
    results = (
        command("predict", "predictor", "zoo", expect=2),
        command("compare", "zoo", "--set=activation=tanh", expect=2),
    )
    with pytest.raises(InputError) as raised:
        hiddenprobe.compare("zoo", TANH)
    for text in (results[0].out, *(result.err for result in results), str(raised.value)):
        assert r"\x1b]0;title\x07\x9b" in text
        assert not set(text) & set("\x1b\x07\x9b")
