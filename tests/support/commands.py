"""Drive the command line as a user would."""

import contextlib
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import yaml

from hiddenprobe.methods.probing.hiddenprobe.settings import HiddenProbeSettings
from pipeline.cli import main
from pipeline.tracking.tracker import destination

REPOSITORY = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

TINY = {
    "zoo": {"name": "build-wild-park", "runs": 16, "steps": 12, "checkpoints": 2},
    "probes": {"count": 4},
    "methods": {
        name: {"size": "small"} for name in ("hiddenprobe", "hiddenprobe-cached", "probegen", "statnn")
    },
    "train": {"epochs": 3, "batch_size": 8},
    "seeds": [0, 1],
    "resources": {"train": {"parallel": 1}, "trace": {"parallel": 1}},
}

# A search space that holds only the default, so a swept fit equals the tiny experiment's own.
DEFAULT_LR_SPACE = {"lr": [HiddenProbeSettings().lr]}


@dataclass
class CommandResult:
    code: int
    out: str
    err: str


def hiddenprobe(*arguments, expect=0):
    """Run the command in this process, and check its exit code unless `expect` is None."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as error:
            code = error.code
    assert expect in (code, None), out.getvalue() + err.getvalue()
    return CommandResult(code, out.getvalue(), err.getvalue())


class Project:
    """An experiment file and its root."""

    def __init__(self, folder, document, root=None):
        self.folder, self.document, self.root = folder, document, root or folder / "root"
        self.file = folder / "tiny.yaml"
        folder.mkdir(parents=True, exist_ok=True)
        self.file.write_text(yaml.safe_dump(document, sort_keys=False))

    def copy_to(self, folder):
        # MLflow's store holds absolute paths, and so does not move.
        shutil.copytree(self.root, folder / "root", ignore=shutil.ignore_patterns("ml*", "logs"))
        (folder / "root/mlflow.db").touch()
        copy = Project(folder, self.document)
        for mark in copy.root.glob("train/*/tracked-*.json"):
            mark.rename(
                mark.with_name(f"tracked-{destination(f'sqlite:///{copy.root}/mlflow.db', 'tiny')}.json")
            )
        return copy

    def arguments(self, command, *flags):
        """Return a command line. A flag with "=" and no leading dash becomes a `--set`."""
        spelled = [f"--set={flag}" if "=" in flag and flag[0] != "-" else flag for flag in flags]
        return [command, str(self.file), "--root", str(self.root), *spelled]

    def run(self, *flags, expect=0):
        return hiddenprobe(*self.arguments("run", "--executor=inline", *flags), expect=expect)

    def run_on_ray(self, *flags, expect=0):
        """Run on the tests' cluster. The test must use the `cluster` fixture."""
        return hiddenprobe(*self.arguments("run", *flags), expect=expect)

    def log(self):
        """Return the latest run's log."""
        return max((self.root / "logs").iterdir(), key=lambda file: file.stat().st_mtime_ns).read_text()

    def status(self, *flags):
        return json.loads(hiddenprobe(*self.arguments("status", "--json", *flags)).out)

    def rows(self, *flags):
        return {row["title"]: row for row in self.status(*flags)["stages"]}

    def not_done(self, *flags):
        return {title for title, row in self.rows(*flags).items() if row["state"] != "done"}

    def paths(self, *flags):
        return {title: row["path"] for title, row in self.rows(*flags).items()}

    def summary(self, title, *flags):
        return json.loads((Path(self.paths(*flags)[title]).parent / "manifest.json").read_text())["summary"]

    def table(self, title, *flags):
        files = [file for file in self.rows(*flags)[title]["files"] if file.endswith(".parquet")]
        return pl.read_parquet(
            [file for file in files if not re.search("rejects|differences", Path(file).name)]
        )

    def predicted_by(self, method):
        """Return a fit's predictions, but for any that come from a fit without the row's group."""
        title = f"train {method} seed 0"
        return self.table(title).filter(
            (pl.col("split") != "val") | (not self.summary(title)["is_cross_validated"])
        )

    @contextlib.contextmanager
    def started(self, *flags, **environment):
        """Start `run` in a process of its own. It has an embedded Ray unless it is given an address."""
        command = [sys.executable, "-m", "pipeline", *self.arguments("run", *flags)]
        with background(command, **environment) as process:
            yield process


@contextlib.contextmanager
def background(command, output=subprocess.PIPE, **environment):
    with subprocess.Popen(
        [str(argument) for argument in command],
        stdout=output,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited condition never came"
        time.sleep(0.05)
    return value


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextlib.contextmanager
def extra_node(cluster, **resources):
    """Add a node to the tests' cluster until the block ends."""
    import ray

    node = cluster.add_node(object_store_memory=2**27, **resources)
    try:
        yield node
    finally:
        if node in cluster.worker_nodes:
            cluster.remove_node(node)
        wait_for(lambda: sum(info["Alive"] for info in ray.nodes()) == 1)


def mlflow_runs(uri):
    import mlflow

    client = mlflow.MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name("tiny").experiment_id])


def epochs_done(project):
    """Return the epochs that the running fit has done, or 0 if none is running."""
    with contextlib.suppress(FileNotFoundError):
        for file in project.root.glob("train/*/work-*/progress.json"):
            return len(json.loads(file.read_text())["curve"])
    return 0


def snapshot(folder):
    """Return every path below `folder`, with each file's modification time and size."""
    return {
        path: path.is_file() and (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")
    }
