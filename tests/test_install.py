"""The installed package, used from outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv

import polars as pl
import pytest

from tests.support.commands import REPOSITORY

pytestmark = pytest.mark.slow


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree's files, less those that git ignores."""
    folder = tmp_path / "source"
    for name in call(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY
    ).splitlines():
        if (REPOSITORY / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "Snapshot"]):
        call("git", *arguments, cwd=folder)
    return folder


def install(target, folder):
    """Into a new environment, which borrows this one's dependencies but not its editable install."""
    venv.create(folder / "env", with_pip=False)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    call(
        folder / "env/bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        target,
        cwd=folder,
    )
    code = "import hiddenprobe, pipeline, stages; print(hiddenprobe, pipeline, stages)"
    assert call(folder / "env/bin/python", "-c", code, cwd=folder).count(str(packages)) == 3
    return folder / "env/bin/hiddenprobe"


def test_a_wheel_runs_the_whole_quickstart_to_its_target(source, tmp_path):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source, cwd=tmp_path)
    command = install(next(tmp_path.glob("dist/*.whl")), tmp_path)

    call(command, "run", "quickstart", cwd=tmp_path)

    rows = {
        row["name"]: row
        for row in json.loads(call(command, "status", "quickstart", "--json", cwd=tmp_path))["stages"]
    }
    zoo = pl.read_parquet(rows["build"]["files"])
    assert zoo["group"].n_unique() >= 200
    assert len(zoo) >= 800
    assert zoo["label"].quantile(0.05) < 0.2 < 0.75 < zoo["label"].quantile(0.95)
    results = pl.read_parquet(f"{rows['report']['path']}/results.parquet").filter(
        split="test", metric="kendall_tau"
    )
    taus = dict(results.select("method", "value").rows())
    assert min(taus[method] for method in ("hiddenprobe", "hiddenprobe-cached", "probegen")) >= 0.70


def test_an_install_from_git_runs_the_quickstart(source, tmp_path):
    command = install(f"git+file://{source}", tmp_path)
    # The wheel's test runs it at full size, on Ray.
    smaller = ["--set=zoo.runs=8", "--set=train.epochs=1", "--executor=inline"]
    out = call(command, "run", "quickstart", *smaller, cwd=tmp_path)
    assert str(next(tmp_path.glob("runs/report/*/*/report.html"))) in out
