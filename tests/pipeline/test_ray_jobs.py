"""`ray job submit` against a real head on loopback, started by the local cluster script."""

import json
import os
import re
import shlex
import shutil
import subprocess
from types import SimpleNamespace

import polars as pl
import pytest

from tests.support.commands import BIN, REPOSITORY, TINY, Project, background, free_port, mlflow_runs
from tests.support.manual import blocks_in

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
    result = submit(head, "--set", "train.lr=1e30", "--executor=inline")
    assert result.returncode != 0
    assert "training diverged" in result.stdout
    assert "failed with exit code 1" in result.stdout


def test_the_backdoor_runbook_works_as_a_job_with_the_users_own_model_and_method(head, tmp_path):
    from sklearn.metrics import roc_auc_score

    leftovers = shutil.ignore_patterns("checkpoints", "incoming", "runs")
    folder = shutil.copytree(REPOSITORY / "examples/backdoor", tmp_path / "work", ignore=leftovers)
    train, learn, score = blocks_in("runbooks/detect-backdoors.md", "sh")

    def shell(script):
        result = subprocess.run(
            ["bash", "-ec", script], cwd=folder, env=os.environ | PATH, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    shell(re.sub(r"--count \d+", "--count 24 --steps 10", train.replace("cd examples/backdoor", "")))
    root = f"HIDDENPROBE_ROOT={tmp_path}/root"
    quick = (
        "--set train.epochs=2 --set 'methods.readouts:MeanNeuron={width: 8}' --set resources.train.parallel=1"
    )
    shell(f"source {head.folder}/env; ray job submit --working-dir . -- env {root} {learn.strip()} {quick}")
    shell(f"export {root}\n" + score.replace("backdoor.yaml", f"backdoor.yaml {quick}"))
    assert len(pl.read_csv(folder / "scores.csv")["probability_backdoored"]) == 24

    status = json.loads(shell(f"{root} hiddenprobe status backdoor.yaml {quick} --json"))
    predictor = status["predictors"][-1]
    code = "--factory models:resnet --method readouts:MeanNeuron"
    shell(f"hiddenprobe predict {predictor['path']} checkpoints {code} --output own.csv")
    scores = pl.read_csv(folder / "own.csv").with_columns(
        model_id=pl.col("file").str.strip_prefix("checkpoints/")
    )
    test = (
        pl.read_parquet(f"{predictor['path']}/../predictions.parquet")
        .filter(split="test")
        .join(scores, "model_id")
    )
    assert test["probabilities"].list.last().to_list() == pytest.approx(
        test["probability_clean"].to_list(), abs=1e-5
    )
    results = pl.read_parquet(f"{status['stages'][-1]['path']}/results.parquet")
    (auc,) = results.filter(method="readouts:MeanNeuron", split="test", metric="roc_auc")["value"]
    assert auc == pytest.approx(roc_auc_score(test["label"], test["probability_clean"]))
