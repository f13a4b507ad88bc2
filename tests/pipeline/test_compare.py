"""The `compare` command, and the stage."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from tests.support.commands import Project, hiddenprobe
from tests.support.models import mlp
from tests.support.pages import sections_of
from tests.support.tiny_models import TEXTS, adapter_zoo, new_model, save

RELU = "--set=activation=relu"
ODD_NAME = "<b>$x$.pt"


class Noisy(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 8), nn.Linear(8, 2))

    def forward(self, inputs):
        return nn.functional.dropout(super().forward(inputs))


def of_the_zoo():
    return nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 3))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two parents, a child of each, a copy of one child, and a stranger."""
    folder = tmp_path_factory.mktemp("compared")
    (folder / "zoo/parents").mkdir(parents=True)
    torch.manual_seed(0)
    for name in ("a", "b", None):
        state = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 3)).state_dict()
        torch.save(state, folder / "zoo" / (f"parents/{name}.pt" if name else ODD_NAME))
        if name:
            torch.save(
                {key: value + 0.02 * torch.randn_like(value) for key, value in state.items()},
                folder / f"zoo/{name}1.pt",
            )
    shutil.copy(folder / "zoo/a1.pt", folder / "zoo/a2.pt")
    torch.save({"param_groups": []}, folder / "zoo/optimizer.pt")
    return folder


def parents_in(output):
    rows = pl.read_parquet(f"{output}/networks.parquet").select("file", "parent").rows()
    return {file.rpartition("zoo/")[2]: parent and parent[-4:] for file, parent in rows}


EXPECTED = {"a1.pt": "a.pt", "a2.pt": "a.pt", "b1.pt": "b.pt", ODD_NAME: None}


def test_it_prints_a_summary_and_writes_the_tables_and_a_page(folder, tmp_path):
    result = hiddenprobe(
        "compare", folder / "zoo", "--parents", folder / "zoo/parents", RELU, "--output", tmp_path
    )
    assert parents_in(tmp_path) == EXPECTED
    assert "a2.pt is identical to " in result.out
    assert "optimizer.pt" in result.err
    assert len(pl.read_parquet(tmp_path / "pairs.parquet")) == 4 * 3
    page = (tmp_path / "report.html").read_text()
    assert {"Left out", "Map", "Families", "Nearest neighbours"} <= sections_of(
        tmp_path / "report.html"
    ).keys()
    assert "&lt;b&gt;$x$.pt" in page
    assert "<b>" not in page

    np.save(folder / "probes.npy", np.random.default_rng(0).normal(size=(9, 8)))
    two = [folder / "zoo/a1.pt", folder / "zoo/parents/a.pt"]
    out = hiddenprobe("compare", *two, RELU, "--probes", folder / "probes.npy", "--output", tmp_path).out
    assert "layers.0  moved 0." in out
    assert sorted(pl.read_parquet(tmp_path / "probes.parquet")["probe"]) == list(range(9))


@pytest.mark.parametrize("name", ["report.html", "pairs.parquet"])
def test_it_replaces_no_file_of_the_users(folder, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert (
        "did not write it" in hiddenprobe("compare", folder / "zoo", RELU, "--output", tmp_path, expect=2).err
    )
    assert (tmp_path / name).read_text() == "mine"


def test_what_cannot_be_read_is_named_and_the_rest_is_compared(folder, tmp_path):
    (tmp_path / "broken.pt").write_bytes((folder / "zoo/a1.pt").read_bytes()[:99])
    result = hiddenprobe("compare", tmp_path, folder / "zoo", RELU, expect=2)
    assert "Families: 2. Without relatives: 1." in result.out
    assert f"1 could not be compared:\n{tmp_path / 'broken.pt'}" in result.err
    assert hiddenprobe("compare", folder / "zoo", RELU, "--probes=no.npy", expect=2).err.count("no.npy") == 1


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "Give the setting 'activation'"),
        (["--factory=torch.nn:Identity", "--set=input_shape=[8]"], "cannot run"),
        (["--factory=no_such_module:model", "--set=input_shape=[8]"], "no_such_module"),
        ([f"--factory={__name__}:of_the_zoo", "--set=input_shape=[5]"], "cannot run"),
        ([RELU, "--probes=0"], ""),
    ],
)
def test_networks_that_do_not_run_are_compared_by_their_weights(folder, flags, reason):
    result = hiddenprobe("compare", folder / "zoo", *flags)
    assert "Compared 6 networks by their weights alone." in result.out
    assert "Families: 2. Without relatives: 1." in result.out
    assert "Identical: 1." in result.out
    assert "derived" not in result.out.lower()
    assert reason in result.err


def test_a_folder_may_hold_hugging_face_models_and_plain_files(tmp_path):
    model = new_model()
    save(model, tmp_path / "model")
    torch.save(model.state_dict(), tmp_path / "copy.pt")
    assert "Identical: 1." in hiddenprobe("compare", tmp_path).out


def test_hugging_face_folders_need_no_setting_and_a_diff_quotes_the_prompts(tmp_path):
    first, second = adapter_zoo(tmp_path, 2)
    (tmp_path / "prompts.txt").write_text("\n".join(TEXTS))
    out = hiddenprobe("compare", first, second, "--probes", tmp_path / "prompts.txt").out
    assert sum(repr(text) in out for text in TEXTS) == 3


def test_a_folder_without_labels_is_compared_and_keeps_its_traces_when_labels_come(folder, tmp_path):
    zoo = {
        "name": "folder",
        "source": str(folder / "zoo"),
        "architecture": {"family": "mlp", "activation": "relu"},
    }
    project = Project(tmp_path, {"zoo": zoo, "compare": {"parents": "parents/*"}})
    assert "With a relative among the candidates: 3 of 4." in project.run().out
    assert list(project.rows()) == ["ingest", "pad", "probes", "trace", "compare"]
    assert parents_in(project.paths()["compare"]) == EXPECTED
    assert "methods needs labels" in project.run("methods=[statnn]", expect=2).err
    assert "matches no network" in project.run("compare.parents=c*", expect=2).err
    assert "Families: 2." in hiddenprobe("compare", project.paths()["ingest"]).out

    names = [*EXPECTED, "parents/a.pt", "parents/b.pt"]
    (tmp_path / "labels.csv").write_text(
        "\n".join(["file,y,group", *(f"{name},{row},{row}" for row, name in enumerate(names))])
    )
    labelled = [
        f"zoo.labels={tmp_path / 'labels.csv'}",
        "zoo.target=y",
        "methods={hiddenprobe-cached: {epochs: 1}}",
    ]
    assert project.not_done(*labelled) == {"train hiddenprobe-cached seed 0", "report"}
    project.run(*labelled, "--until=train")


def assert_the_stage_equals_the_command(folder, architecture, parent, *flags):
    zoo = {"name": "folder", "source": "zoo", "architecture": architecture}
    project = Project(folder, {"zoo": zoo, "compare": {"parents": parent}})
    out = project.run().out
    hiddenprobe(
        "compare", folder / "zoo", "--parents", folder / "zoo" / parent, "--output", folder / "out", *flags
    )
    by_stage, by_command = (
        pl.read_parquet(f"{output}/pairs.parquet").sort("file", "other")["similarity"]
        for output in (project.paths()["compare"], folder / "out")
    )
    np.testing.assert_allclose(by_stage, by_command, atol=2e-2)
    return out


def test_the_stage_compares_a_network_with_other_outputs(folder, tmp_path):
    shutil.copytree(folder / "zoo", tmp_path / "zoo")
    torch.save(mlp(8, 24, 5).state_dict(), tmp_path / "zoo/base.pt")
    out = assert_the_stage_equals_the_command(
        tmp_path, {"family": "mlp", "activation": "relu"}, "base.pt", RELU
    )
    assert "Compared 7 networks" in out


def test_the_stage_compares_adapters_with_their_base(tmp_path):
    adapter_zoo(tmp_path / "zoo", 3)
    assert "different bases" in assert_the_stage_equals_the_command(
        tmp_path, {"family": "huggingface"}, "base"
    )


def test_the_stage_warns_of_a_model_that_is_not_repeatable(tmp_path):
    (tmp_path / "zoo").mkdir()
    for number in range(3):
        torch.save(Noisy().state_dict(), tmp_path / f"zoo/{number}.pt")
    architecture = {"family": "module", "factory": f"{__name__}:Noisy", "input_shape": [3]}
    project = Project(tmp_path, {"zoo": {"name": "folder", "source": "zoo", "architecture": architecture}})
    assert "gives other responses each time" in project.run("compare={}", "--dry-run").out


def test_any_experiment_can_be_compared_by_naming_the_stage(finished):
    out = finished.run("--only=compare").out
    assert "Compared 32 networks by their weights, and their responses to 4 probes." in out
    assert "compare" not in finished.rows()


@pytest.mark.slow
def test_distributed_gives_the_local_tables(cluster, folder, tmp_path):
    command = ["compare", folder / "zoo", "--parents", folder / "zoo/parents", RELU, "--output"]
    hiddenprobe(*command, tmp_path / "local")
    hiddenprobe(*command, tmp_path / "ray", "--distributed")
    assert {file.name for file in (tmp_path / "ray").iterdir()} == {
        file.name for file in (tmp_path / "local").iterdir()
    }
    assert pl.read_parquet(tmp_path / "ray/pairs.parquet").equals(
        pl.read_parquet(tmp_path / "local/pairs.parquet")
    )
    assert parents_in(tmp_path / "ray") == EXPECTED
