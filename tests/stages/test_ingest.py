"""Published zoos through the pipeline, as miniatures."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.zoo.catalog import ZOOS
from stages.ingest.published import check_counts
from tests.support import miniatures
from tests.support.commands import Project, hiddenprobe
from tests.support.plain import PlainCnn


def project_of(name, folder, **options):
    expected = miniatures.write(name, folder / "files", **options)
    resources = {"ingest": {"shard_size": 5}, "trace": {"parallel": 1}, "train": {"parallel": 1}}
    return Project(
        folder, {"zoo": {"name": name, "source": "files", "verify": False}, "resources": resources}
    ), expected


@pytest.mark.parametrize(("name", "shape"), [("mnist-cnn", (1, 32, 32)), ("cifar10-wp", (3, 9, 9))])
def test_the_probegen_forward_pads_by_one_and_drops_residuals(tmp_path, name, shape):
    project, expected = project_of(name, tmp_path)
    probes = torch.randn(2, *shape)
    np.save(tmp_path / "probes.npy", probes)
    flags = ["zoo.forward=probegen", f"probes={{kind: file, file: {tmp_path}/probes.npy}}"]
    project.run("--until", "trace", *flags)

    rows, differences = project.table("trace", *flags).to_dicts(), []
    assert len(rows) == len(expected)
    for row in rows:
        trained = expected[row["model_id"]].module
        change = {"padding": 1} if name == "mnist-cnn" else {"residual": None}
        layers = [layer.model_copy(update=change) for layer in trained.architecture.layers]
        altered = PlainCnn(trained.architecture.model_copy(update={"layers": layers})).load_flat(
            trained.flat()
        )
        np.testing.assert_allclose(row["output"], altered(probes)[0].detach().flatten(), atol=1e-5)
        differences.append((altered(probes)[0] - trained(probes)[0]).abs().max())
    assert max(differences) > 1e-3
    assert project.rows()["ingest"]["state"] == "done"


def test_rejects_are_listed_and_too_many_fail_the_stage(tmp_path):
    broken = "fmnist_inrs/train/model_2.pth"
    project, _ = project_of("fmnist-inr", tmp_path, edit=lambda members: members | {broken: b"junk"})
    error = project.run("--until", "ingest", expect=1).err
    assert "1 of 12 networks were rejected, above zoo.max_rejected (0.05)" in error
    assert pl.read_parquet(error.split("listed in ")[1].split()[0])["model_id"].to_list() == [broken]

    out = project.run("--until", "ingest", "zoo.max_rejected=0.1").out
    assert "kept: 5 train; 3 val; 3 test" in out
    assert "rejected: 1 corrupt" in out
    rejects = pl.read_parquet(Path(project.paths("zoo.max_rejected=0.1")["ingest"], "rejects.parquet"))
    assert rejects.select("model_id", "split", "reason").rows() == [(broken, "train", "corrupt")]
    assert len(project.table("ingest", "zoo.max_rejected=0.1")) == 11


def test_a_confirmed_count_refuses_and_an_unconfirmed_one_warns(tmp_path):
    project, _ = project_of("cifar10-inr", tmp_path / "a")
    assert (
        "'train' is 6, where cifar10-inr has 45,000"
        in project.run("--until", "ingest", "zoo.verify=true", expect=2).err
    )
    project, _ = project_of("mnist-transformer", tmp_path / "b")
    assert "warning: the count of 'runs' is 20" in project.run("--until", "ingest", "zoo.verify=true").out
    assert project.summary("ingest", "zoo.verify=true")["complete"] is False

    zoo, counts = (
        ZOOS["svhn-cnn"](name="svhn-cnn"),
        {"rows": 269_892, "train": 11_995, "val": 2_999, "test": 14_994},
    )
    assert check_counts(zoo, counts) == []
    assert len(check_counts(zoo, counts | {"test": 14_993})) == 1
    with pytest.raises(InputError):
        check_counts(zoo, counts | {"rows": 9})


@pytest.mark.parametrize(
    "name",
    [
        "mnist-transformer",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("mnist-inr", "cifar10-inr-aug", "fmnist-cnn", "cifar10-wp")
        ),
    ],
)
def test_a_packaged_benchmark_runs_to_its_report_and_quotes_the_paper_only_if_complete(tmp_path, name):
    miniatures.write(name, tmp_path / "files")
    changes = [
        f"zoo.source={tmp_path}/files",
        "zoo.verify=false",
        "train.epochs=2",
        "probes.count=4",
        "seeds=[0]",
    ]
    arguments = [name, "--root", tmp_path / "root", *(f"--set={change}" for change in changes)]

    def rows():
        return json.loads(hiddenprobe("status", *arguments, "--json").out)["stages"]

    if name == "mnist-inr":  # one zoo shows that the readers work on Ray
        hiddenprobe("run", *arguments, "--until=pad")
    out = hiddenprobe("run", *arguments, "--executor=inline").out
    results = pl.read_parquet(f"{rows()[-1]['path']}/results.parquet")
    assert "Forward pass: trained" in out
    assert "not verified as the complete" in out
    assert "uoted" not in out + Path(rows()[-1]["path"], "results.md").read_text()
    assert results.filter(split="test")["method"].n_unique() >= 2
    assert results["study_value"].n_unique() == (5 if "transformer" in name else 1)

    for row in rows():
        if row["name"] == "ingest":
            manifest = Path(row["path"]).parent / "manifest.json"
            manifest.write_text(manifest.read_text().replace('"complete": false', '"complete": true'))
    out = hiddenprobe("run", *arguments, "--only", "report", "--force").out
    quoted = {
        "mnist-transformer": "0.910 ± 0.002",
        "mnist-inr": "0.986 ± 0.0006",
        "cifar10-inr-aug": "0.606 ± 0.002",
        "fmnist-cnn": "0.957 ± 0.002",
        "cifar10-wp": "0.940 ± 0.006",
    }
    assert "paper (quoted)" in out
    assert quoted[name] in out
    assert "Quoted from the paper" in Path(rows()[-1]["path"], "report.html").read_text()
