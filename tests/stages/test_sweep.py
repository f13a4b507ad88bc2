"""Which trials a sweep runs and stops, and what it keeps of them."""

import itertools
import json
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hiddenprobe.core.settings import parse
from stages.sweep.config import SweepConfig
from stages.sweep.search import Rungs, choices
from tests.support.commands import mlflow_runs


def test_the_papers_preset_is_its_27_settings_for_20_epochs_on_seed_0():
    config = parse(SweepConfig, {"preset": "paper"})
    grid = {
        (choice["lr"], choice["schedule"], choice.get("plateau_patience"), choice.get("plateau_factor"))
        for choice in choices(config)
    }
    schedules = [("cosine", None, None), *itertools.product(["plateau"], [3, 5], [0.2, 0.3, 0.5, 0.7])]
    assert grid == {(lr, *schedule) for lr in (3e-4, 5e-4, 7e-4) for schedule in schedules}
    assert (len(choices(config)), config.epochs, config.seed) == (27, 20, 0)


def test_random_search_follows_its_seed_and_its_ranges():
    space = {"lr": {"log_uniform": [1e-4, 1]}, "depth": {"integer": [1, 3]}, "layers": [[0], [0, -1], None]}
    drawn, again, other = (
        choices(parse(SweepConfig, {"search": "random", "trials": 80, "space": space, "seed": seed}))
        for seed in (0, 0, 1)
    )
    assert json.loads(json.dumps(drawn)) == again != other
    assert {choice["depth"] for choice in drawn} == {1, 2, 3}
    assert {str(choice["layers"]) for choice in drawn} == {"[0]", "[0, -1]", "None"}
    assert 1e-3 < np.median([choice["lr"] for choice in drawn]) < 1e-1


@pytest.mark.parametrize("seed", range(4))
def test_asha_stops_the_same_trials_in_whatever_order_they_report(seed):
    from ray.tune.schedulers import ASHAScheduler

    rng = random.Random(seed)
    scores = [{epoch: rng.random() for epoch in (1, 2, 4)} for _ in range(20)]
    scheduler, expected = ASHAScheduler("t", "s", "max", 99, 1, 2), {}
    for number, trial_scores in enumerate(scores):
        scheduler.on_trial_add(None, trial := SimpleNamespace(trial_id=number))
        stops = (
            epoch
            for epoch, score in trial_scores.items()
            if scheduler.on_trial_result(None, trial, {"t": epoch, "s": score}) == "STOP"
        )
        expected[number] = next(stops, 8)

    rungs = Rungs(parse(SweepConfig, {"search": "asha", "factor": 2, "space": {"lr": [1]}}), 20)
    running, ended = [(number, rungs.after(0)) for number in range(20)], {}
    while running:
        number, epoch = running.pop(rng.randrange(len(running)))
        if epoch == 8:
            ended[number] = epoch
            rungs.end(number)
        else:
            rungs.pause(number, epoch, scores[number][epoch])
        for number, epoch, goes_on in rungs.verdicts():
            if goes_on:
                running.append((number, rungs.after(epoch)))
            else:
                ended[number] = epoch
    assert ended == expected
    assert len(set(ended.values())) > 2


FLAGS = [
    "seeds=[4]",
    "methods={statnn: {size: small}, hiddenprobe-cached: {size: small}, ng-t: {size: small}}",
    "sweep={epochs: 2, space: {lr: [0.001, 1e30, 0.02]}}",
    "sweep.spaces.hiddenprobe-cached={layers: [null, [0]]}",
    "sweep.spaces.ng-t={heads: [2, 7]}",
]


@pytest.fixture(scope="module")
def swept(unbroken, tmp_path_factory):
    """Swept while every file of the test split was noise, and then run to its report."""
    project = unbroken.copy_to(tmp_path_factory.mktemp("swept"))
    project.run("--until", "trace", *FLAGS)
    test_files = {
        file: file.read_bytes()
        for file in project.root.glob("*/*/attempt-*/*.parquet")
        if file.name.startswith(("test-", "zoo-"))
    }
    assert {file.parts[-4] for file in test_files} == {"build", "pad", "trace"}
    for file, content in test_files.items():
        file.write_bytes(bytes(len(content)))
    project.blind_output = project.run("--only", "sweep", *FLAGS).out
    for file, content in test_files.items():
        file.write_bytes(content)
    project.run(*FLAGS)
    return project


def test_a_sweep_needs_no_test_file_and_goes_on_past_failed_trials(swept):
    trials = swept.table("sweep statnn", *FLAGS)
    assert trials["state"].to_list() == ["finished", "failed", "finished"]
    assert "diverged" in trials["error"][1]
    assert "trial 1 failed, and the rest go on" in swept.blind_output
    trials = swept.table("sweep hiddenprobe-cached", *FLAGS)
    assert trials["state"].to_list() == ["finished", "finished"]
    trials = swept.table("sweep ng-t", *FLAGS)
    assert trials["state"].to_list() == ["finished", "failed"]
    assert set(trials["epochs"]) == {2, None}


@pytest.mark.parametrize("method", ["statnn", "hiddenprobe-cached"])
def test_train_takes_the_settings_that_were_best_on_validation(swept, method):
    trials, summary = swept.table(f"sweep {method}", *FLAGS), swept.summary(f"sweep {method}", *FLAGS)
    best = trials.row(summary["chosen_trial"], named=True)
    assert best["score"] == trials["score"].max()
    expected = json.loads(best["choice"]) | {"epochs": 3}
    assert expected.items() <= swept.summary(f"train {method} seed 4", *FLAGS)["settings"].items()


def test_mlflow_has_a_parent_with_a_child_per_trial_the_zoo_and_the_chosen_predictor(swept, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{swept.root}/mlflow.db")
    client, runs = mlflow_runs(None)
    (parent,) = [run for run in runs if run.info.run_name == "sweep statnn"]
    children = {
        run.info.run_name: run
        for run in runs
        if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    }
    assert len(runs) == 3 + 7 + 3
    assert [children[f"trial {number}"].info.status for number in range(3)] == [
        "FINISHED",
        "FAILED",
        "FINISHED",
    ]
    assert {"lr": "0.02", "width": "128"}.items() <= children["trial 2"].data.params.items()
    assert len(client.get_metric_history(children["trial 2"].info.run_id, "val_kendall_tau")) == 2
    assert {run.inputs.dataset_inputs[0].dataset.name for run in runs} == {"build-wild-park"}

    from scipy.stats import kendalltau

    val = swept.table("build").filter(split="val")
    predictions = mlflow.pyfunc.load_model(parent.data.tags["hiddenprobe.model"]).predict(val.to_pandas())
    assert kendalltau(predictions, val["label"]).statistic == pytest.approx(
        parent.data.metrics["best_val_kendall_tau"]
    )


def test_a_truncated_sweep_is_remade_without_running_anything_again(swept):
    file = Path(swept.paths(*FLAGS)["sweep statnn"], "trials.parquet")
    content = file.read_bytes()
    file.write_bytes(content[:10])
    out = swept.run(*FLAGS).out
    assert "3 of 3 trials have already ended" in out
    assert "train statnn seed 4: already done" in out
    assert Path(swept.paths(*FLAGS)["sweep statnn"], "trials.parquet").read_bytes() == content


def test_another_method_or_seed_sweeps_nothing_again(swept):
    assert swept.not_done(*FLAGS, "seeds=[4, 5]", "methods.probegen={}") == {
        *("sweep probegen", "train probegen seed 4", "report"),
        *(f"train {method} seed 5" for method in ("statnn", "hiddenprobe-cached", "ng-t", "probegen")),
    }
