"""What planning finds in a folder zoo, with no Ray."""

import random
import sys

import numpy as np
import pytest
import torch

from pipeline.config import yaml_config
from pipeline.config.experiment import load
from pipeline.planning.plan import make_plan
from tests.support.commands import Project, snapshot
from tests.support.models import mlp, shifted_mlps

MODELS, LABELS = shifted_mlps(20)
SPLITS = ["train"] * 12 + ["val"] * 4 + ["test"] * 4
ZOO = {"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "label"}
MODULE = "zoo.architecture={{family: module, factory: '{}', input_shape: [3]}}"
CODE = """import torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 2))

class Wider(Net):
    def forward(self, inputs):
        return super().forward(inputs @ torch.ones(5, 3))

class ThroughNumpy(Net):
    def forward(self, inputs):
        return super().forward(torch.from_numpy(inputs.numpy()))
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "zoo").mkdir()
    for number, model in enumerate(MODELS):
        torch.save(model.state_dict(), tmp_path / f"zoo/{number}.pt")
    write_table(tmp_path)
    (tmp_path / "dry_nets.py").write_text(CODE)
    yield Project(tmp_path, {"zoo": ZOO | {"architecture": {"family": "mlp", "activation": "tanh"}}})
    for name in ("dry_nets", "dry_exports"):
        sys.modules.pop(name, None)
    if str(tmp_path) in sys.path:
        sys.path.remove(str(tmp_path))


def write_table(folder, **changes):
    columns = {"file": [f"{number}.pt" for number in range(20)], "label": LABELS, "split": SPLITS}
    columns = columns | {"depth_of_field": [1, 2] * 10} | changes
    rows = [columns, *zip(*columns.values(), strict=True)]
    (folder / "labels.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))


def test_a_valid_zoo_gives_no_warning_and_nothing_is_written(project):
    before = snapshot(project.folder)
    assert "warning" not in project.run("--dry-run").out
    assert snapshot(project.folder) == before


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"file": [f"{number}.pt" for number in range(15, 35)]}, "Labels without a file (15): 20.pt, 21.pt"),
        ({"label": ["a", "b"] * 9 + ["c"] * 2}, "will never be predicted (1): c."),
        ({"label": ["none", "patch"] * 10}, "'none' is taken as a class"),
        ({"split": ["train"] * 20}, "The test split is empty"),
    ],
)
def test_what_will_be_left_out_or_is_doubtful_is_named(project, columns, warning):
    write_table(project.folder, **columns)
    assert warning in project.run("--dry-run").out


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"split": ["test"] * 20}, [], "labels.csv: no network is in the train split"),
        ({"label": [0.5] * 20}, [], "labels.csv: the labels are constant"),
        ({"group": [1] * 20}, [], "the group '1' lies in both"),
        ({"split": ["train"] * 20}, ["sweep.space.lr=[0.1]"], "validation split"),
        ({}, ["holdout={column: depth_of_feld, values: [1]}"], "Did you mean 'depth_of_field'"),
        ({}, ["holdout={column: depth_of_field, values: [3]}"], "no network has depth_of_field among [3.0]"),
        ({}, ["zoo=build-inr", "holdout={column: pnsr, values: [1]}"], "Did you mean 'psnr'"),
        ({}, ["probes={kind: grid, count: 10}", "methods=probegen-cached"], "make no grid over 3 axes"),
        ({}, [MODULE.format("dry_nets:Wider")], "dry_nets:Wider fails on"),
        ({}, [MODULE.format("dry_nets:ThroughNumpy")], "cannot pass gradients back to its probes"),
        ({}, [MODULE.format("dry_nets:Absent")], "cannot import dry_nets:Absent"),
    ],
)
@pytest.mark.parametrize("mode", [["--dry-run"], []])
def test_what_would_fail_is_refused_before_ray_starts(project, columns, flags, message, mode):
    write_table(project.folder, **columns)
    assert message in project.run(*mode, *flags, expect=2).err
    assert not project.root.exists()


def test_only_the_selected_stages_are_refused(project):
    write_table(project.folder, label=[0] * 20)
    assert "trace" in project.run("--dry-run", "--until=trace").out
    write_table(project.folder)
    assert (
        "train"
        in project.run("--dry-run", MODULE.format("dry_nets:ThroughNumpy"), "methods=vanilla-cached").out
    )


@pytest.mark.parametrize(
    ("probes", "message"),
    [
        (None, "as a .npy array"),
        (np.ones((70_000, 3)), "1 to 65,536 probes"),
        (np.ones((4, 5)), "take (N, 3)"),
    ],
)
def test_a_dry_run_finds_a_bad_file_of_probes(project, probes, message):
    file = project.folder / "probes.npy"
    file.write_text("0.5,0.5,0.5")
    if probes is not None:
        np.save(file, probes)
    flags = [f"probes={{kind: file, file: {file}}}", "methods=hiddenprobe-cached"]
    assert message in project.run("--dry-run", *flags, expect=2).err


def test_a_dry_run_finds_corrupt_and_mismatched_checkpoints(project):
    (project.folder / "zoo/7.pt").write_text("not one")
    assert "7.pt: other format: it is text" in project.run("--dry-run", expect=2).err
    assert "will be left out: 7.pt" in project.run("--dry-run", "zoo.max_rejected=0.1").out
    torch.save(mlp(4, 8, 2).state_dict(), project.folder / "zoo/7.pt")
    assert "7.pt has inputs of shape [4]" in project.run("--dry-run", expect=2).err


def test_a_dry_run_finds_bad_data_and_bad_downloads(project):
    for name in ("data.npz", "mnist-inrs.zip", "mnist_splits.json"):
        (project.folder / name).write_text("<html>")
    built, published = f"{{name: build-inr, data: {project.folder}/data.npz}}", "{name: mnist-inr}"
    assert "zoo.data: cannot use" in project.run("--dry-run", f"zoo={built}", expect=2).err
    error = project.run("--dry-run", f"zoo={published}", f"zoo.source={project.folder}", expect=2).err
    assert "is not a .zip file" in error


@pytest.mark.parametrize(
    "export",
    [
        "from dry_nets import Net as make",
        "import dry_nets, functools\nmake = functools.partial(dry_nets.Net)",
    ],
)
def test_the_file_that_defines_a_factory_is_watched_when_another_passes_it_on(project, export):
    def key():
        return make_plan(load(str(project.file), [MODULE.format("dry_exports:make")])).nodes[0].key

    (project.folder / "dry_exports.py").write_text(export)
    before = key()
    assert key() == before
    (project.folder / "dry_nets.py").write_text(CODE.replace("Tanh", "ReLU"))
    assert key() != before


def test_an_odd_value_for_any_key_plans_or_is_a_named_mistake(project):
    document = project.document | {
        "probes": {"kind": "random", "count": 4, "file": None, "method": "probegen"},
        "methods": {"hiddenprobe-cached": {"size": "small", "layers": None}, "probegen": {"match": None}},
        "train": {"epochs": 1, "loss": "mse"},
        "seeds": [0],
        "sweep": {"search": "grid", "preset": None, "space": {"lr": [0.1]}, "spaces": {}},
        "study": {"setting": "train.lr", "values": [0.1], "also": {}},
        "holdout": {"column": "depth_of_field", "values": [1]},
        "transfer": {},
        "resources": {"train": {"gpus": 0}},
    }
    project = Project(project.folder, document)
    project.run("--dry-run")
    keys = {".".join(key.split(".")[:end]) for key in yaml_config.flatten(document) for end in (1, 2, 3)}
    values = [
        "",
        "null",
        "yes",
        "-1",
        "0.5",
        ".nan",
        "x",
        "'a:b'",
        "~x",
        "[]",
        "[[1]]",
        "[x, 1]",
        "{}",
        "{1: 2}",
    ]
    values += ["{a: {b: c}}", "2026-01-01", "!!binary eA==", "!!set {a}", "1e999", "9" * 30]
    cases = [f"{key}={value}" for key in sorted(keys | {"sweep.spaces", "study.also"}) for value in values]
    for case in random.Random(0).sample(cases, 300):
        assert project.run("--dry-run", case, expect=None).code in (0, 2), case
