"""A new family and a new task are one new file each. No shared code knows of these two."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import hiddenprobe.networks.families
import hiddenprobe.tasks
from hiddenprobe.networks.registry import families
from hiddenprobe.tasks.registry import tasks
from tests.support import commands
from tests.support.commands import REPOSITORY, Project

TOYS = REPOSITORY / "tests/support/toys"
DOCUMENT = {
    "zoo": {
        **{"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "rank", "task": "counts"},
        "architecture": {"family": "quadratic", "inputs": 6},
    },
    "probes": {"count": 16},
    "methods": {
        name: {"size": "small"} for name in ("hiddenprobe", "hiddenprobe-cached", "probegen", "statnn")
    },
    "train": {"epochs": 40, "lr": 0.003},
    "sweep": {"epochs": 2, "spaces": {"statnn": {"width": [16, 32]}}},
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Quadratic forms, labelled by how many rows of their factor are not zero."""
    # As if the two files lay in the library's own folders.
    for package, folder in ((hiddenprobe.networks.families, "families"), (hiddenprobe.tasks, "tasks")):
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(TOYS / folder)])
    families.cache_clear()
    tasks.cache_clear()
    (tmp_path / "zoo").mkdir()
    torch.manual_seed(0)
    ranks = [1 + number % 8 for number in range(80)]
    for number, rank in enumerate(ranks):
        factor = torch.nn.functional.normalize(torch.randn(8, 6)) * (torch.arange(8) < rank)[:, None]
        torch.save({"factor": factor}, tmp_path / f"zoo/{number}.pt")
    pl.DataFrame({"file": [f"{number}.pt" for number in range(80)], "rank": ranks}).write_csv(
        tmp_path / "labels.csv"
    )
    yield Project(tmp_path, DOCUMENT)
    families.cache_clear()
    tasks.cache_clear()
    for name in ("hiddenprobe.networks.families.quadratic", "hiddenprobe.tasks.counts"):
        sys.modules.pop(name, None)


def test_a_toy_family_and_a_toy_task_go_from_checkpoints_to_a_report_and_predictions(project):
    assert "test fraction within one" in project.run().out
    scores = project.table("report").filter(split="test", metric="within_one")
    assert scores["method"].to_list() == list(DOCUMENT["methods"])
    assert scores.filter(method="hiddenprobe")["value"].item() > 0.7  # a constant would get 3 in 8

    for fit in project.status()["predictors"]:
        expected = project.predicted_by(fit["method"])
        files = [project.folder / "zoo" / name for name in expected["model_id"]]
        commands.hiddenprobe("predict", fit["path"], *files, "--output", project.folder / "scores.csv")
        np.testing.assert_allclose(
            pl.read_csv(project.folder / "scores.csv")["prediction"], expected["prediction"], rtol=1e-4
        )


def test_their_own_checks_reach_the_user(project):
    assert (
        "has no inputs, which weights do not say" in project.run("zoo.architecture.inputs=null", expect=2).err
    )
    assert (
        "takes no 'stride'. It takes: state_key, prefix, ignore, input_range, inputs"
        in project.run("zoo.architecture.stride=1", expect=2).err
    )
    labels = project.folder / "labels.csv"
    labels.write_text(labels.read_text().replace("3.pt,4", "3.pt,4.5"))
    assert "line 5: 4.5 is not a count" in project.run(expect=2).err


@pytest.mark.parametrize("file", ["families/quadratic.py", "tasks/counts.py"])
def test_the_architecture_page_shows_the_code_that_is_tested(file):
    source = Path(TOYS, file).read_text()
    assert source[source.index("class ") :] in (REPOSITORY / "docs/extending.md").read_text()
