"""`ray job submit` against a real head."""

import subprocess

import pytest

from tests.support.commands import BIN, REPOSITORY


def submit(cluster, project, *flags):
    command = [BIN / "ray", "job", "submit", "--address", f"http://{cluster.webui_url}", "--working-dir", "."]
    command += ["--", BIN / "python", "-m", "pipeline", *project.arguments("run", *flags)]
    return subprocess.run(
        command, cwd=REPOSITORY, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def test_a_job_runs_the_pipeline_on_the_cluster_it_was_sent_to(cluster, finished):
    flags = ["probes.seed=9", "seeds=[0]"]
    result = submit(cluster, finished, *flags)
    assert result.returncode == 0, result.stdout
    assert "hiddenprobe-cached" in result.stdout
    assert not finished.not_done(*flags)
    (log,) = (finished.root / "logs").iterdir()
    assert f"Connecting to existing Ray cluster at address: {cluster.address}" in log.read_text()


@pytest.mark.slow
def test_a_failed_stage_fails_the_job(cluster, finished):
    result = submit(cluster, finished, "seeds=[0]", "methods.statnn.lr=1e30")
    assert result.returncode != 0
    assert "training diverged" in result.stdout
    assert "failed with exit code 1" in result.stdout
