"""Each checkpoint gets the metrics of its own step, and none if there are none."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import hiddenprobe
from hiddenprobe import InputError, read_runs
from tests.support.trainers import checksum_of, trainer_folders

BY_HPARAMS = {"family": "mlp", "activation": "hparams.activation"}
pytestmark = pytest.mark.filterwarnings("ignore:.*lies far outside")


@pytest.fixture
def runs(tmp_path):
    return trainer_folders(tmp_path)


def rows_of(folder):
    return {row["file"]: row for row in read_runs(folder).to_pylist()}


@pytest.mark.parametrize(
    ("trainer", "checkpoints", "labelled", "groups"),
    [
        ("lightning", 12, 12, 12),
        ("lightning-csv", 12, 9, 3),
        ("transformers", 8, 4, 2),
        ("tune", 4, 4, 2),
        ("train", 3, 3, 1),
        ("keras-tuner", 10, 10, 8),
    ],
)
def test_a_checkpoint_has_the_checksum_that_was_logged_for_its_own_weights(
    runs, trainer, checkpoints, labelled, groups
):
    rows = read_runs(runs / trainer).to_pylist()
    checksums = {row["file"]: row.get("checksum", row.get("eval_checksum")) for row in rows}
    logged = {file: value for file, value in checksums.items() if value is not None}
    assert (len(rows), len(logged), len({row["group"] for row in rows})) == (checkpoints, labelled, groups)
    assert logged == pytest.approx({file: checksum_of(runs / trainer / file) for file in logged}, abs=1e-4)
    assert not any(row.get("test_checksum") for row in rows)  # it was logged for the best, after the last


def test_steps_groups_and_hyperparameters(runs):
    row = rows_of(runs / "lightning-csv/lightning_logs")["version_1/checkpoints/last.ckpt"]
    assert [row[name] for name in ("group", "step", "hparams.width")] == ["version_0", 15, 4]
    row = rows_of(runs / "transformers")["resumed/checkpoint-6"]
    assert [row[name] for name in ("group", "step", "hparams.learning_rate")] == ["by-epoch", 6, 0.01]
    assert read_runs(runs / "tune").select(["step", "hparams.model.width"]).to_pydict() == {
        "step": [2, 4, 2, 4],
        "hparams.model.width": [3, 3, 5, 5],
    }
    row = rows_of(runs / "keras-tuner")["trial_0005/checkpoint.weights.h5"]
    assert [row[name] for name in ("group", "step", "score")] == ["trial_0001", 3, row["val_loss"]]


@pytest.mark.parametrize(
    ("trainer", "pattern", "lost_bytes"),
    [("lightning-csv", "*/version_1/metrics.csv", 45), ("tune", "*width=3*/result.json", 9)],
)
def test_a_torn_last_line_is_left_out_and_named(runs, trainer, pattern, lost_bytes):
    (log,), before = (runs / trainer).glob(pattern), rows_of(runs / trainer)
    log.write_bytes(log.read_bytes()[:-lost_bytes])
    with pytest.warns(UserWarning, match=f"cut short.*{log.name}"):
        after = rows_of(runs / trainer)
    changed = [file for file in before if before[file]["checksum"] != after[file]["checksum"]]
    assert changed
    assert all(after[file]["checksum"] is None and log.parent.name in file for file in changed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pattern", ["lightning/*/version_0/events*", "keras-tuner/trial_0001/trial.json"])
def test_a_log_that_ends_anywhere_gives_the_right_value_or_none(runs, pattern):
    (log,) = runs.glob(pattern)
    content, right = log.read_bytes(), read_runs(log.parent)["checksum"].to_pylist()
    for length in range(0, len(content), 13):
        log.write_bytes(content[:length])
        assert read_runs(log.parent).to_pydict().get("checksum", [None]) in (right, [None])


def test_hyperparameters_that_name_python_objects_run_nothing(runs):
    version = runs / "lightning/lightning_logs/version_0"
    (version / "hparams.yaml").write_text(
        "activation: !!python/name:torch.nn.modules.activation.ReLU ''\n"
        "sizes: !!python/tuple [1, 2]\n"
        f"evil: !!python/object/apply:os.mkdir ['{runs}/ran']\n"
    )
    (row,) = read_runs(version).to_pylist()
    assert (row["hparams.activation"], row["hparams.sizes"]) == ("ReLU", [1, 2])
    assert not (runs / "ran").exists()


@pytest.mark.parametrize(
    ("numbers", "flagged", "metadata", "expected"),
    [
        ([0, 1, 2, 3], [], False, [1, 2, 3, 4]),  # epochs from 0
        ([1, 2, 3, 4], [], False, [1, 2, 3, 4]),  # iterations
        ([0, 1], [2, 4], False, [2, 4]),  # a count of checkpoints
        ([2], [], False, [None]),
        ([2], [], True, [3]),
    ],
)
def test_early_releases_of_ray_number_their_checkpoints_in_three_ways(
    tmp_path, numbers, flagged, metadata, expected
):
    reports = [{"training_iteration": step, "should_checkpoint": step in flagged} for step in range(1, 5)]
    (tmp_path / "result.json").write_text("\n".join(map(json.dumps, reports)))
    (tmp_path / "params.json").write_text("{}")
    for number in numbers:
        (tmp_path / f"checkpoint_{number}").mkdir()
        torch.save({}, tmp_path / f"checkpoint_{number}/checkpoints")
        if metadata:
            (tmp_path / f"checkpoint_{number}/.tune_metadata").write_bytes(pickle.dumps({"iteration": 3}))
    assert read_runs(tmp_path)["step"].to_pylist() == expected


def test_a_folder_that_only_looks_like_a_run_is_none(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "metrics.csv").write_text("step,accuracy\n0,1\n")
    torch.save({}, tmp_path / "checkpoints/a.ckpt")
    assert read_runs(tmp_path).to_pylist() == [{"file": "checkpoints/a.ckpt", "group": None, "step": None}]
    with pytest.raises(InputError, match="no such folder"):
        read_runs(tmp_path / "absent")


def test_each_network_takes_its_own_hyperparameters_also_for_a_saved_predictor(runs):
    zoo = shutil.move(runs / "lightning/lightning_logs", runs / "zoo")
    new = shutil.move(zoo / "version_1", runs / "version_1") / "checkpoints/epoch=2-step=9.ckpt"
    hiddenprobe.fit(zoo, read_runs(zoo)["checksum"], BY_HPARAMS, probes=8).save(runs / "predictor")
    predictor, state = hiddenprobe.load_predictor(runs / "predictor"), torch.load(new)["state_dict"]
    assert predictor(new) == predictor(new.parents[1]) == predictor(state, activation="elu")
    assert predictor(new) != predictor(new, activation="relu")
    with pytest.raises(InputError, match=r"'activation' is hparams.activation, which no log beside it gives"):
        predictor(state)
    with pytest.raises(InputError, match="a log cannot name code"):
        hiddenprobe.compare(zoo, {"family": "module", "factory": "hparams.activation", "input_shape": [4]})


def test_a_factory_takes_its_arguments_from_the_logs(runs):
    def make(width):
        return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 2))

    settings = {
        "family": "module",
        "factory": make,
        "input_shape": [4],
        "arguments": {"width": "hparams.model.width"},
    }
    assert len(set(hiddenprobe.compare(runs / "tune", settings).networks["family"].to_pylist())) == 2


def test_fit_takes_runs_as_groups(runs):
    table = read_runs(runs / "keras-tuner")
    with pytest.warns(UserWarning, match="Keras weights"):
        told, found = (
            hiddenprobe.fit(runs / "keras-tuner", table["score"], BY_HPARAMS, groups=groups, probes=8)
            for groups in (table["group"], None)
        )
    assert told.scores == found.scores
    assert np.isfinite(found.scores["val"]["mse"])
