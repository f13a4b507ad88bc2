"""`ray job submit` against a real head on loopback, started by the local cluster script."""

import os
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from tests.support.commands import BIN, REPOSITORY, TINY, Project, background, free_port, mlflow_runs

pytestmark = pytest.mark.slow
PATH = {"PATH": f"{BIN}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    ports = {name: str(free_port()) for name in ("RAY_PORT", "DASHBOARD_PORT", "MLFLOW_PORT")}
    with background([REPOSITORY / "clusters/local.sh", folder], **ports, **PATH) as process:
        assert "Ready" in process.stdout.readline()
        document = TINY | {"methods": {"statnn": {"size": "small"}}, "seeds": [0]}
        yield SimpleNamespace(folder=folder, project=Project(folder, document), **ports)
        process.terminate()
        process.wait(60)


def submit(head, *flags):
    job = shlex.join(["python", "-m", "pipeline", "run", str(head.project.file), *flags])
    command = f"source {head.folder}/env && ray job submit --working-dir . -- {job} 2>&1"
    return subprocess.run(
        ["bash", "-c", command], cwd=REPOSITORY, env=os.environ | PATH, capture_output=True, text=True
    )


def test_a_job_runs_on_the_cluster_that_it_was_sent_to_and_is_tracked_there(head):
    result = submit(head)
    assert result.returncode == 0, result.stdout
    assert "test Kendall's tau" in result.stdout
    assert not head.project.not_done()
    (log,) = (head.project.root / "logs").iterdir()
    assert f"existing Ray cluster at address: 127.0.0.1:{head.RAY_PORT}" in log.read_text()
    assert [run.info.status for run in mlflow_runs(f"http://127.0.0.1:{head.MLFLOW_PORT}")[1]] == ["FINISHED"]


def test_a_failed_stage_fails_the_job(head):
    result = submit(head, "--set", "train.lr=1e30")
    assert result.returncode != 0
    assert "training diverged" in result.stdout
    assert "failed with exit code 1" in result.stdout
