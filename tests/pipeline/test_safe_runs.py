"""A run's figures are those of the predictor that it keeps, and of the files that it read."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch

import hiddenprobe
from benchmarks.training_runs import ARCHITECTURE, train_runs
from hiddenprobe.core import hashes
from hiddenprobe.io import references
from stages.ingest import folder as ingest
from tests.support.commands import Project
from tests.support.commands import hiddenprobe as command
from tests.support.models import shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}


def project_of(folder, states, labels, architecture=TANH, root=None, **sections):
    """`states` are by file name."""
    for name, state in states.items():
        (folder / "zoo" / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(state, folder / "zoo" / name)
    pl.DataFrame({"file": list(states), "y": labels}).write_csv(folder / "labels.csv")
    zoo = {
        "name": "folder",
        "source": "zoo",
        "labels": "labels.csv",
        "target": "y",
        "architecture": architecture,
    }
    return Project(
        folder, {"zoo": zoo, "probes": {"count": 8}, "methods": ["hiddenprobe-cached"]} | sections, root
    )


def small_project(folder, seed=0, count=10, **options):
    models, labels = shifted_mlps(count, seed)
    return project_of(
        folder, {f"{row}.pt": model.state_dict() for row, model in enumerate(models)}, labels, **options
    )


def test_the_checkpoints_of_a_run_share_a_split_even_when_they_are_kept_by_reference(tmp_path, monkeypatch):
    runs, states, accuracies = zip(*train_runs(10, 3), strict=True)
    names = [f"{number}.pt" for number in np.random.default_rng(0).permutation(30)]
    project = project_of(tmp_path, dict(zip(names, states, strict=True)), accuracies, ARCHITECTURE)
    monkeypatch.setattr(references, "MAX_STORED_BYTES", 1000)
    out = project.run().out
    assert out.count("the 30 networks form 10 groups") == 2  # as a warning, and under the report's table
    labels = pl.read_parquet(project.status()["labels"]).join(
        pl.DataFrame({"model_id": names, "run": runs}), "model_id"
    )
    assert labels.n_unique(["run", "group", "split"]) == labels["group"].n_unique() == 10

    title = "train hiddenprobe-cached seed 0"
    predictions, fit = project.table(title), project.summary(title)
    assert predictions["low"].null_count() == 0
    assert predictions.filter(split="val")["group"].n_unique() == 9
    weights = safetensors.torch.load_file(Path(project.paths()[title], "predictor/weights.safetensors"))
    assert len(weights["model.readout.examples"]) == 27
    assert fit["parameters"] == sum(
        tensor.numel() for name, tensor in weights.items() if name.startswith("model.")
    )


def test_a_sweep_spends_no_trial_on_what_the_kernel_head_ignores(tmp_path):
    project = small_project(tmp_path, sweep={"space": {"lr": [1e-4, 1e-3, 1e-2], "picture": [0, 5]}})
    assert "skipping 4 of 6 trials" in project.run("--until=train").out
    sweep, fit = (
        project.summary(f"{stage} hiddenprobe-cached{seed}")
        for stage, seed in (("sweep", ""), ("train", " seed 0"))
    )
    trials = json.loads(Path(project.paths()["sweep hiddenprobe-cached"], "trials.json").read_text())[
        "trials"
    ]
    assert [trial["settings"]["picture"] for trial in trials] == [0, 5]
    assert [trial["curve"][-1]["val_kendall_tau"] for trial in trials] == [trial["score"] for trial in trials]
    assert sweep["score"] == fit["scores"]["val"]["kendall_tau"]


def test_a_predicted_accuracy_and_its_interval_lie_between_0_and_1(unbroken, tmp_path):
    folder = Path(unbroken.paths()["train probegen seed 0"], "predictor")
    predictor = hiddenprobe.load_predictor(folder)._predictor
    predictor.calibration = predictor.calibration.model_copy(update={"half_widths": (0.1,)})
    wanted = torch.tensor([-0.2, -0.1, 0.5, 1.1, 1.29, torch.inf])
    predictions = predictor.decode(predictor.scaled(wanted)[:, None])
    np.testing.assert_allclose(predictions, [0, 0, 0.5, 1, 1, np.nan], atol=1e-4)
    assert (np.diff([0, *predictions[:5], 1]) > 0).all()
    np.testing.assert_allclose(predictor.interval(predictions[[0, 4]]), [[0, 0.9], [0.1, 1]], atol=1e-4)


def test_a_file_that_changes_while_it_is_read_and_is_put_back_is_read_again(tmp_path, monkeypatch):
    project, file, read = small_project(tmp_path), tmp_path / "zoo/0.pt", ingest.read_networks
    content, status = file.read_bytes(), file.stat()

    def read_another(*arguments):
        shutil.copy(tmp_path / "zoo/1.pt", file)
        results = list(read(*arguments))
        file.write_bytes(content)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        return results

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "read_networks", read_another)
        assert "0.pt changed during the run" in project.run("--until=pad", expect=2).err
    project.run("--until=pad")
    stored = hiddenprobe.load_zoo(project.file, project.root)[0]["state_dict"]["head.bias"]
    assert torch.equal(stored, torch.load(file)["4.bias"])


def test_a_kept_hash_serves_until_the_file_changes_even_at_its_size_and_time(tmp_path, monkeypatch):
    file, hashed, hash_of = tmp_path / "large", [], hashes._hash
    file.write_bytes(bytes(2**16))
    monkeypatch.setattr(hashes, "SETTLED_NANOSECONDS", 0)
    monkeypatch.setattr(hashes, "_hash", lambda file: hashed.append(file) or hash_of(file))
    first, status = hashes.hashes_of([file]), file.stat()
    assert (hashes.hashes_of([file]), hashed) == (first, [file])
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_bytes(bytes(2**15) + b"x" + bytes(2**15 - 1))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hashes.hashes_of([file]) == [hash_of(file)] != first


def test_experiment_files_of_one_name_each_have_their_own_zoo(tmp_path):
    cats, dogs = (
        small_project(tmp_path / name, count, count, root=tmp_path / "root")
        for name, count in (("cats", 6), ("dogs", 8))
    )
    cats.run("--until=pad")
    with pytest.raises(hiddenprobe.InputError, match=r"dogs/tiny\.yaml has not run"):
        hiddenprobe.load_zoo(dogs.file, dogs.root)
    assert "changed" not in dogs.run("--until=pad").out
    assert [len(hiddenprobe.load_zoo(each.file, each.root)) for each in (cats, dogs)] == [6, 8]
    assert len(pl.read_parquet(cats.status()["labels"])) == 6
    with pytest.raises(hiddenprobe.InputError, match="may mean any of"):
        hiddenprobe.load_zoo("tiny", cats.root)


def test_a_renamed_project_finds_its_large_checkpoints_under_its_source(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "MAX_STORED_BYTES", 10)
    project = small_project(tmp_path / "before", methods=["hiddenprobe-cached", "hiddenprobe"])
    project.run("--until=pad")
    moved = Project((tmp_path / "before").rename(tmp_path / "after"), project.document)
    assert hiddenprobe.load_zoo(moved.file, moved.root)[0]["state_dict"]
    assert "ingest" not in moved.not_done()
    moved.run("--until=train")


@pytest.mark.parametrize("scale", [484_000, 1e-7])
def test_responses_that_half_precision_cannot_hold_are_cached_as_they_are(tmp_path, scale):
    models, labels = shifted_mlps(6)
    states = {f"{row}.pt": model.state_dict() for row, model in enumerate(models)}
    states["0.pt"] = {
        name: scale * tensor if name[0] == "0" or "bias" in name else tensor
        for name, tensor in states["0.pt"].items()
    }
    project = project_of(tmp_path, states, labels, TANH | {"activation": "relu"})
    project.run("--until=train")
    (probes,) = safetensors.torch.load_file(Path(project.paths()["probes"], "probes.safetensors")).values()
    expected = (
        probes @ states["0.pt"]["0.weight"].T + states["0.pt"]["0.bias"]
    ).T  # before the activation, as a redrawn picture needs
    first, second, *_ = hiddenprobe.load_traces(project.file, project.root)
    torch.testing.assert_close(first["hidden"][:8, :, 0], expected, rtol=1e-4, atol=1e-5 * scale)
    assert torch.equal(second["hidden"], second["hidden"].half().float())


def test_a_comparison_that_cannot_be_written_leaves_the_earlier_one(tmp_path, monkeypatch):
    small_project(tmp_path, count=3)
    arguments = "compare", tmp_path / "zoo", "--set=activation=tanh", "--output", tmp_path / "out"
    command(*arguments)
    before, replace = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}, Path.replace

    def disk_is_full_at_the_report(file, target):
        if "report" in str(target):
            raise OSError(28, "No space left on device")
        return replace(file, target)

    monkeypatch.setattr(Path, "replace", disk_is_full_at_the_report)
    assert "No space left" in command(*arguments, "--probes=16", expect=1).err
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before
