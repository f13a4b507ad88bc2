"""What a second run does, and does not do."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import TINY


def fits(*methods):
    return {f"train {method} seed {seed}" for method in methods for seed in TINY["seeds"]} | {"report"}


ALL_FITS = fits(*TINY["methods"])


@pytest.mark.parametrize("command", [["run"], ["run", "--dry-run", "--force"], ["status"], ["run", "--help"]])
def test_with_nothing_to_do_neither_ray_nor_pytorch_nor_mlflow_is_even_imported(unbroken, command):
    before = unbroken.paths()
    arguments = [sys.executable, "-X", "importtime", "-m", "pipeline", *unbroken.arguments(*command)]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"ray", "torch", "mlflow"}
    assert unbroken.paths() == before


def test_a_second_run_still_shows_the_results(unbroken):
    out = unbroken.run().out
    assert "Nothing to do" in out
    assert "hiddenprobe-cached" in out
    assert f"{unbroken.paths()['report']}/report.html" in out


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ("zoo.seed=1", {"build", "pad", "probes", "trace"} | ALL_FITS),
        ("pad.max_waste=1.5", {"pad", "probes", "trace"} | ALL_FITS),
        ("probes.seed=1", {"probes", "trace"} | fits("hiddenprobe-cached")),
        ("probes.count=5", {"probes", "trace"} | fits("hiddenprobe", "hiddenprobe-cached", "probegen")),
        ("methods.hiddenprobe-cached.layers=[0]", {"trace"} | fits("hiddenprobe-cached")),
        ("methods.hiddenprobe-cached.width=32", fits("hiddenprobe-cached")),
        ("methods.statnn.lr=0.5", fits("statnn")),
        ("train.epochs=4", ALL_FITS),
        ("methods.probegen-cached={}", {"trace for probegen-cached"} | fits("probegen-cached")),
        ("seeds=[0]", {"report"}),
        ("seeds=[0, 1, 2]", {f"train {method} seed 2" for method in TINY["methods"]} | {"report"}),
        ("methods.statnn.epochs=3", set()),
        ("probes.epochs=9", set()),
        ("description=other", set()),
        ("resources={build: {shard_size: 1}, trace: {gpus: 0.5, batch_size: 2}, train: {cpus: 9}}", set()),
    ],
)
def test_a_change_redoes_only_what_depends_on_it(unbroken, change, redone):
    assert unbroken.not_done(change) == redone


def test_a_dry_run_names_the_changed_setting_and_writes_nothing(finished):
    before = sorted(finished.root.rglob("*"))
    out = finished.run("--dry-run", "pad.max_waste=1.5").out
    assert "stale: pad.max_waste changed from 2.0 to 1.5" in out
    assert "stale: its input 'pad' changed" in out
    assert sorted(finished.root.rglob("*")) == before


def test_stages_run_one_by_one_and_name_what_is_missing(project):
    assert "build (missing), pad (missing)" in project.run("--only", "probes", expect=2).err
    assert "build (missing)" in project.run("--from", "pad", expect=2).err
    project.run("--only", "build")
    assert project.not_done() == {"pad", "probes", "trace"} | ALL_FITS
    project.run("--from", "pad", "--until", "probes")
    assert project.not_done() == {"trace"} | ALL_FITS


def test_until_trace_traces_even_when_no_method_reads_it(finished):
    flags = ["methods=[statnn]", "probes.seed=5"]
    assert "trace" not in finished.rows(*flags)
    finished.run("--until", "trace", *flags)
    assert len(finished.table("trace", *flags)) == 32


def test_force_commits_anew_and_makes_dependants_stale(finished):
    before = finished.paths()
    finished.run("--only", "probes", "--force")
    assert {title for title, path in finished.paths().items() if path != before[title]} == {"probes"}
    assert finished.not_done() == {"trace"} | fits("hiddenprobe-cached")
    assert finished.rows()["trace"]["reason"] == "its input 'probes' was made anew"


def test_from_leaves_earlier_stages_alone(finished):
    before = finished.paths()
    finished.run("--from", "report", "--force")
    assert {title for title, path in finished.paths().items() if path != before[title]} == {"report"}


@pytest.mark.parametrize(
    ("damage", "word"), [(Path.unlink, "gone"), (lambda file: file.write_bytes(b"PAR1"), "damaged")]
)
def test_a_lost_file_is_named_and_remade_without_redoing_the_fits(finished, damage, word):
    before, file = finished.paths(), Path(finished.rows()["pad"]["files"][0])
    damage(file)
    assert finished.rows()["pad"]["reason"] == f"{file} is {word}"
    finished.run()
    assert not finished.not_done()
    assert {title for title, path in finished.paths().items() if path != before[title]} == {"pad"}


def test_a_manifest_from_a_later_release_is_refused_and_not_overwritten(finished):
    file = Path(finished.paths()["pad"]).parent / "manifest.json"
    file.write_text(json.dumps({"format_version": 2}))
    assert "format version 2" in finished.run(expect=2).err
    assert json.loads(file.read_text()) == {"format_version": 2}
