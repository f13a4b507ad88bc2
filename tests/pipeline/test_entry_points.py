"""Python, the commands and the stages give the same results and the same warnings, in any order of inputs."""

import json
import re
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from polars.testing import assert_frame_equal
from torch import nn

import hiddenprobe
from tests.support.commands import Project
from tests.support.commands import hiddenprobe as command

CNN = {"family": "cnn", "activation": "relu", "stride": 1, "padding": 0, "input_shape": [1, 6, 6]}
FLAGS = [f"--set={key}={value}" for key, value in CNN.items()]
SMALL = {"size": "small", "epochs": 2, "batch_size": 8}
METHODS = {
    "hiddenprobe": SMALL | {"probes": 4},
    "hiddenprobe-cached": SMALL,
    "probegen": SMALL | {"probes": 4},
    "statnn": SMALL,
    "lightgbm": {"size": "small", "rounds": 3, "least_rows": 2},
}
COUNT, SEED, UNLABELLED = 40, 3, 39
NAMES = [f"{number:02d}.pt" for number in range(COUNT)]
SPLITS = [("train", "val", "train", "test")[number // 2 % 4] for number in range(COUNT)]
GROUPS = [f"run {number // 2}" for number in range(COUNT)]
LABELS = [None if number == UNLABELLED else 7 * number % 11 / 11 for number in range(COUNT)]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """CNNs of two widths, with a duplicate, a file of two state dicts, one without a label, and a stray."""
    folder = tmp_path_factory.mktemp("entry_points")
    (folder / "zoo").mkdir()
    torch.manual_seed(0)
    states = [
        nn.Sequential(nn.Conv2d(1, width, 3), nn.Conv2d(width, 4, 3), nn.Linear(4, 3)).state_dict()
        for width in [3, 5] * (COUNT // 2)
    ]
    states[1] = states[0]
    for name, state in zip(NAMES, states, strict=True):
        torch.save({"model": state, "ema": states[0]} if name == "05.pt" else state, folder / "zoo" / name)
    torch.save({"param_groups": [], "state": {}}, folder / "zoo/optimizer.pt")
    table = pl.DataFrame({"file": NAMES, "y": LABELS, "split": SPLITS, "group": GROUPS})
    table.sample(fraction=1, shuffle=True, seed=0).write_csv(folder / "labels.csv")
    zoo = {"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "y", "architecture": CNN}
    project = Project(folder, {"zoo": zoo, "methods": METHODS, "seeds": [SEED], "compare": {}})
    project.states, project.warnings = states, printed_warnings(project.run("--until=train").out)
    return project


@pytest.fixture(autouse=True)
def in_the_zoo(project, monkeypatch):
    """There every entry point calls a checkpoint by the same name."""
    monkeypatch.chdir(project.folder / "zoo")


def printed_warnings(output):
    return set(re.findall(r"warning: (.*)", output))


@contextmanager
def python_warnings():
    messages = set()
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield messages
    messages |= {str(warning.message) for warning in caught}


def fit(networks, order, method, **options):
    columns = {"split": SPLITS, "groups": GROUPS} | options
    columns = {name: values and [values[index] for index in order] for name, values in columns.items()}
    labels = [LABELS[index] for index in order]
    return hiddenprobe.fit(networks, labels, CNN, method=method, seed=SEED, **columns, **METHODS[method])


def assert_same_predictor(folder, other):
    first, second = (json.loads((path / "predictor.json").read_text()) for path in (folder, other))
    for key in ("method", "settings", "zoo", "routes"):
        assert first[key] == second[key], key
    for split in ("val", "test"):
        assert first["fit"]["scores"][split] == pytest.approx(second["fit"]["scores"][split], abs=1e-3)
    tensors = (safetensors.torch.load_file(path / "weights.safetensors") for path in (folder, other))
    torch.testing.assert_close(*tensors, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("method", METHODS)
def test_fit_gives_the_predictor_and_the_warnings_of_run(project, tmp_path, method):
    stored = Path(project.paths()[f"train {method} seed {SEED}"], "predictor")
    with python_warnings() as said:
        fit(".", range(COUNT), method).save(tmp_path / "folder")
    assert_same_predictor(tmp_path / "folder", stored)
    assert said == project.warnings
    for text in ("00.pt = 01.pt", "without a label (1): 39.pt", "chooses (1): 05.pt", "optimizer.pt"):
        assert any(text in warning for warning in said), text

    order = np.random.default_rng(0).permutation(COUNT)
    with python_warnings() as said:
        fit([NAMES[index] for index in order], order, method).save(tmp_path / "files")
    assert_same_predictor(tmp_path / "files", stored)
    assert said == {warning for warning in project.warnings if "optimizer.pt" not in warning}
    with python_warnings():
        fit((project.states[index] for index in order), order, method).save(tmp_path / "states")
    assert_same_predictor(tmp_path / "states", stored)


@pytest.mark.parametrize("groups", [GROUPS, None], ids=["groups", "no groups"])
def test_the_split_that_fit_draws_does_not_depend_on_the_order(project, groups):
    with python_warnings():
        forwards, backwards = (
            fit([project.states[index] for index in order], order, "statnn", split=None, groups=groups)
            for order in (range(COUNT), range(COUNT)[::-1])
        )
    assert forwards.scores == backwards.scores
    assert forwards.curve == backwards.curve


def test_predict_gives_one_result_from_python_the_command_and_the_stage(project, tmp_path):
    title = f"train hiddenprobe seed {SEED}"
    folder = Path(project.paths()[title], "predictor")
    printed = printed_warnings(command("predict", folder, ".", f"--output={tmp_path}/s.csv").err)
    scores, predictor = pl.read_csv(tmp_path / "s.csv"), hiddenprobe.load_predictor(folder)
    with python_warnings() as said:
        values = predictor.predict(".").values
    assert scores["file"].to_list() == NAMES
    assert said == printed != set()
    np.testing.assert_allclose(values, scores["prediction"], atol=1e-6)
    with python_warnings():
        np.testing.assert_allclose(predictor.predict(NAMES[::-1]).values[::-1], values, atol=1e-5)
    by_stage = project.table(title).join(scores, left_on="model_id", right_on="file")
    assert len(by_stage) == 19
    np.testing.assert_allclose(by_stage["prediction"], by_stage["prediction_right"], atol=1e-5)


def test_compare_gives_one_result_from_python_the_command_and_the_stage(project, tmp_path):
    def measures(pairs):
        return pl.DataFrame(pairs).sort("file", "other")

    printed = printed_warnings(command("compare", ".", *FLAGS, "--output", tmp_path).err)
    expected = measures(pl.read_parquet(tmp_path / "pairs.parquet"))
    with python_warnings() as said:
        comparison = hiddenprobe.compare(".", CNN)
    assert said == printed != set()
    assert printed <= project.warnings
    assert_frame_equal(measures(comparison.pairs), expected)
    with python_warnings():
        assert_frame_equal(measures(hiddenprobe.compare(NAMES[::-1], CNN).pairs), expected, abs_tol=1e-5)
    by_stage = measures(pl.read_parquet(Path(project.paths()["compare"], "pairs.parquet")))
    assert_frame_equal(by_stage, expected, abs_tol=2e-2)  # the cache holds responses in half precision
    assert (by_stage["similarity"] - expected["similarity"]).abs().mean() < 1e-3


def test_parents_are_left_out_of_a_folder_in_a_list_and_may_be_one_module_with_new_weights(project):
    def parents(module):
        yield "38.pt"
        for number in (2, 4):
            module.load_state_dict(project.states[number])
            yield module

    module = nn.Sequential(nn.Conv2d(1, 3, 3), nn.Conv2d(3, 4, 3), nn.Linear(4, 3))
    with python_warnings():
        rows = pl.DataFrame(hiddenprobe.compare(["."], CNN, parents=parents(module)).networks)
    parent_of = dict(rows.select("file", "parent").rows())
    assert "38.pt" not in parent_of
    assert (parent_of["02.pt"], parent_of["04.pt"]) == ("parent 1", "parent 2")


def test_a_folder_in_a_list_that_holds_no_network_is_refused(project, tmp_path):
    torch.save({"losses": [1.0]}, tmp_path / "history.pkl")
    predictor = hiddenprobe.load_predictor(Path(project.paths()[f"train statnn seed {SEED}"], "predictor"))
    with pytest.raises(hiddenprobe.InputError, match=tmp_path.name):
        predictor.predict(["00.pt", tmp_path, "02.pt"])
