"""The parts of a report that need no browser."""

import pytest

from hiddenprobe.reports import command_line
from hiddenprobe.reports.pages import short_names


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/data/my runs/a.pt: it is empty", "/data/my runs/a.pt: it is empty"),
        ("its base '/home/ada/models/base' has changed", "its base '…/base' has changed"),
        (
            "labels=/home/ada/labels.csv, and /data/my runs/b.pt",
            "labels=…/labels.csv, and /data/my runs/b.pt",
        ),
        ("sqlite:////home/ada/mlflow.db", "…/mlflow.db"),
        ("https://ada:secret@host/a/b and s3://bucket/a/b", "https://…@host/a/b and s3://bucket/a/b"),
        ("runs/a/b.pt </b>/c/d 1/2/3", "runs/a/b.pt </b>/c/d 1/2/3"),
    ],
)
def test_only_the_absolute_paths_that_were_typed_are_shown(text, shown):
    with command_line.typed(["rank", "/data/my runs"]):
        assert command_line.without_paths(text) == shown


def test_a_path_below_the_current_folder_is_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command_line.without_paths(f"its base {tmp_path}/models/base") == "its base models/base"


def test_long_names_keep_what_tells_them_apart():
    names = [
        f"experiments/sweep_2026/trial_{trial}/checkpoint_{step}/model.pt" for trial, step in ("a1", "b2")
    ]
    assert short_names(names) == ["a/1", "b/2"]
