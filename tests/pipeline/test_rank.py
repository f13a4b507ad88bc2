"""`rank` as a command and as a stage, and the probes' labels in a run."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from scipy.stats import kendalltau

from hiddenprobe import rank
from tests.support.commands import Project, hiddenprobe
from tests.support.sweeps import TANH, teacher_sweep
from tests.support.trainers import trainer_folders

MODELS, INPUTS, LABELS, TRUTH = teacher_sweep()
ZOO = {"name": "folder", "source": "zoo", "architecture": TANH}
PROBES = {"kind": "file", "file": "inputs.npy", "labels": "labels.csv"}
COMMAND = [
    "rank",
    "zoo",
    "--set=activation=tanh",
    "--probes=inputs.npy",
    "--probe-labels=labels.csv",
    "--output=out",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("zoo").mkdir()
    for number, model in enumerate(MODELS):
        torch.save(model.state_dict(), f"zoo/{number:02}.pt")
    np.save("inputs.npy", INPUTS[:64])
    pl.DataFrame({"label": LABELS[:64].numpy()}).write_csv("labels.csv")
    scores = pl.DataFrame({"file": [f"{number:02}.pt" for number in range(24)], "accuracy": TRUTH})
    scores.write_csv("all.csv")
    scores[::5].write_csv("scores.csv")
    return tmp_path


def test_python_the_command_and_the_stage_agree_and_new_scores_redo_no_trace(cluster, folder):
    torch.save({name: each * torch.nan for name, each in MODELS[0].state_dict().items()}, "zoo/<b>.pt")
    with pytest.warns(UserWarning, match="rank last"):
        ranking = rank(
            "zoo",
            TANH,
            probes="inputs.npy",
            probe_labels="labels.csv",
            scores=dict(pl.read_csv("scores.csv").rows()),
        )
    expected = pl.from_arrow(ranking.table)
    result = hiddenprobe(*COMMAND, "--scores=scores.csv")
    assert "rank last (1): zoo/<b>.pt" in result.err
    assert "5 known scores" in result.out
    assert_frame_equal(pl.read_parquet("out/ranking.parquet"), expected)
    assert pl.read_csv("out/ranking.csv")["file"].to_list() == expected["file"][ranking.order].to_list()
    assert "<b>" not in Path("out/report.html").read_text()

    project = Project(folder, {"zoo": ZOO, "probes": PROBES, "rank": {"scores": "scores.csv"}})
    assert "report.html" in project.run_on_ray().out
    staged = pl.read_parquet(Path(project.paths()["rank"]) / "ranking.parquet")
    assert_frame_equal(staged.drop("file"), expected.drop("file"), abs_tol=1e-4)
    for file in ("scores.csv", "labels.csv"):
        pl.read_csv(file).reverse()[: 64 if file == "labels.csv" else 3].write_csv(file)
        assert project.not_done() == {"rank"}
        project.run()


def test_the_command_replaces_only_its_own_files_and_ranks_past_an_unreadable_one():
    hiddenprobe(*COMMAND)
    Path("zoo/cut.pt").write_bytes(Path("zoo/00.pt").read_bytes()[:300])
    assert "1 could not be ranked" in hiddenprobe(*COMMAND, expect=2).err
    table = pl.read_csv("out/ranking.csv")
    assert len(table) == 24
    table.with_columns(notes=1).write_csv("out/ranking.csv")
    assert "did not write it so" in hiddenprobe(*COMMAND, expect=2).err


def test_scores_come_from_the_logs_and_a_loss_is_never_taken_as_a_gain(folder):
    command = [
        "rank",
        trainer_folders(folder / "runs") / "keras-tuner",
        "--set=activation=hparams.activation",
        "--target=val_loss",
    ]
    assert "--lower-is-better" in hiddenprobe(*command, expect=2).err
    hiddenprobe(*command, "--lower-is-better", "--output=out")
    table = pl.read_csv("out/ranking.csv")
    assert table["score"].null_count() == 0
    assert table["estimate"].to_list() == sorted(table["score"])


def test_a_run_gives_the_labels_to_the_default_method_and_reports_plain_accuracy_beside_it(folder):
    zoo = ZOO | {"labels": "all.csv", "target": "accuracy", "test_share": 0.3}
    project = Project(folder, {"zoo": zoo, "probes": PROBES, "rank": {}})
    out = project.run().out
    assert "probe-accuracy is plain accuracy" in out
    assert "Every score is known" in out
    rows = project.table("external probe-accuracy").filter(split="test")
    plain = [(MODELS[int(name[:2])](INPUTS[:64]).argmax(1) == LABELS[:64]).sum() for name in rows["model_id"]]
    assert kendalltau(plain, rows["prediction"]).statistic == pytest.approx(1)

    pl.read_csv("labels.csv").reverse().write_csv("labels.csv")
    assert project.not_done() == {"rank", "train hiddenprobe seed 0", "external probe-accuracy", "report"}
    pl.read_csv("labels.csv")[1:].write_csv("labels.csv")
    assert "63 labels, but 64 probes" in project.run("--dry-run", expect=2).err
