"""What the two executors promise: the same results, one pool of workers, and no waiting on one another."""

import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from hiddenprobe.core.storage import Location
from pipeline.terminal import Terminal
from pipeline.tracking.mlflow_runs import MlflowRuns
from stages.fitting.worker_job import WorkerJob
from tests.support.commands import mlflow_runs

SWEPT = [
    "seeds=[5]",
    "methods={statnn: {size: small}, probegen: {size: small}}",
    "sweep={epochs: 1, space: {lr: [0.001, 0.002]}}",
]


def files_of(project):
    """By artifact: its key, and the content of each of its files."""
    return {
        title: (
            Path(row["path"]).parent.name,
            {Path(file).name: Path(file).read_bytes() for file in row["files"]},
        )
        for title, row in project.rows().items()
        if title != "report"  # it shows how long each stage took
    }


def test_inline_gives_the_keys_and_the_bytes_that_ray_does(unbroken, ran_on_ray):
    assert files_of(unbroken) == files_of(ran_on_ray)
    assert unbroken.table("report").equals(ran_on_ray.table("report"))
    assert "Ray" not in unbroken.first_output
    assert "Loaded 22 networks" in unbroken.log()
    assert [run.info.status for run in mlflow_runs(f"sqlite:///{unbroken.root}/mlflow.db")[1]] == [
        "FINISHED"
    ] * 8


def test_inline_never_imports_ray_and_leaves_a_methods_prints_on_the_screen(project):
    (project.folder / "talkative.py").write_text(
        "from torch import nn\n"
        "class Readout(nn.Linear):\n"
        "    def __init__(self, settings, shapes):\n"
        "        super().__init__(shapes.outputs, shapes.targets)\n"
        "        print('a line for debugging')\n"
        "    def forward(self, trace):\n"
        "        return super().forward(trace.output.mean(1))\n"
    )
    arguments = project.arguments(
        "run", "--executor=inline", "--until=train", "methods=['talkative:Readout-cached']", "seeds=[0]"
    )
    script = f"import sys; sys.modules['ray'] = None; from pipeline.cli import main; main({arguments})"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "a line for debugging" in result.stdout


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--executor=local", "unknown executor 'local'"),
        ("--address=127.0.0.1:1", "--executor inline uses none"),
        ("resources.train.workers=2", "need --executor ray"),
        ("resources.trace.cpus=4096", "Ask for less, or use --executor ray"),
    ],
)
def test_what_inline_cannot_do_is_refused_before_any_work(project, flag, cause):
    assert cause in project.run(flag, expect=2).err
    assert not (project.root / "build").exists()


@pytest.mark.slow
def test_one_worker_does_a_whole_run_and_loads_each_split_once(cluster, finished, monkeypatch):
    def copy_on_the_driver(*arguments):
        raise AssertionError("the driver copied a shard")

    def unreadable(job):
        raise OSError("the store timed out")

    monkeypatch.setattr(Location, "copy_to", copy_on_the_driver)
    monkeypatch.setattr(WorkerJob, "watch", unreadable)  # progress is only shown, so no fit may fail of this
    flags = [
        *SWEPT,
        "methods={statnn: {size: small}, hiddenprobe-cached: {size: small, head: neural}}",
        "probes={kind: learned, count: 4, epochs: 1}",
        "transfer.other={name: build-wild-park, runs: 8, steps: 4, checkpoints: 2, seed: 1}",
    ]
    out = finished.run_on_ray("--until=transfer", *flags).out
    assert {line.split()[0].strip(":") for line in out.splitlines() if "done in" in line} == {
        *("build", "pad", "probes", "trace", "sweep", "train", "transfer")
    }
    log = finished.log()
    assert log.count("Started a training worker") == 1
    # Train, val and test as networks and as traces, and the other zoo's test split.
    loaded = re.findall(r"Loaded [1-9]\d* networks from (\S+)", log)
    assert len(loaded) == len(set(loaded)) == 7


def test_a_methods_fits_start_when_its_own_sweep_ends(finished):
    out = finished.run("--until=train", *SWEPT).out
    assert re.findall(r"(.*): done in", out) == [
        *("sweep statnn", "train statnn seed 5", "sweep probegen", "train probegen seed 5")
    ]


def test_a_failed_sweep_stops_only_its_own_methods_fits(finished):
    flags = [*SWEPT, "sweep.spaces.statnn={lr: [1.0e+30]}"]
    assert "sweep statnn failed: none of its 1 trials finished" in finished.run(*flags, expect=1).err
    assert finished.not_done(*flags) == {"sweep statnn", "train statnn seed 5", "report"}


def test_every_fit_ends_while_mlflow_is_stuck_and_all_are_tracked_afterwards(finished, monkeypatch):
    all_done, stuck_in_vain, open_run = threading.Event(), [], MlflowRuns.open

    def stuck(*arguments):
        if not all_done.wait(120):
            stuck_in_vain.append(True)
            all_done.set()
        return open_run(*arguments)

    def release_after_the_last_fit(terminal, text, style=None, log=Terminal.log):
        if text.startswith("train probegen seed 5: done"):
            all_done.set()
        log(terminal, text, style)

    monkeypatch.setattr(MlflowRuns, "open", stuck)
    monkeypatch.setattr(Terminal, "log", release_after_the_last_fit)
    finished.run("--until=train", *SWEPT)
    assert not stuck_in_vain
    _, runs = mlflow_runs(f"sqlite:///{finished.root}/mlflow.db")
    assert [run.info.status for run in runs] == ["FINISHED"] * (2 + 4 + 2)
