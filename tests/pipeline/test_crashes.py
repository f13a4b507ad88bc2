"""Runs that are killed, or that meet each other, each on an embedded Ray of its own."""

import json
import re
import time
from contextlib import suppress

import pytest
from polars.testing import assert_frame_equal

from tests.support.commands import TINY, Project, wait_for


def kill_when(project, condition, *flags):
    with project.started(*flags) as process:
        wait_for(lambda: condition() or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        process.kill()


def test_a_run_killed_in_a_stage_keeps_its_shards_and_has_every_id_once(cluster, tmp_path):
    document = TINY | {
        "zoo": TINY["zoo"] | {"runs": 60, "steps": 20},
        "resources": {"build": {"shard_size": 2}},
    }
    killed, whole = Project(tmp_path / "killed", document), Project(tmp_path / "whole", document)
    kill_when(
        killed, lambda: len(list(killed.root.glob("build/*/work-*/receipts/*.json"))) >= 3, "--until", "pad"
    )
    assert killed.rows()["build"]["state"] == "missing"

    out = killed.run("--until", "pad").out
    whole.run("--until", "pad")

    assert 3 <= int(re.search(r"resuming with (\d+) of 30 shards", out)[1]) < 30
    assert killed.table("pad")["model_id"].n_unique() == len(killed.table("pad")) == 120
    assert_frame_equal(killed.table("pad"), whole.table("pad"), check_exact=True)


@pytest.mark.slow
def test_training_killed_part_way_resumes_and_equals_an_unbroken_run(unbroken, tmp_path):
    import mlflow

    flags, title = (
        ["seeds=[0]", "methods={hiddenprobe: {size: small, epochs: 120, dropout: 0.1}}"],
        "train hiddenprobe seed 0",
    )
    killed, whole = unbroken.copy_to(tmp_path / "killed"), unbroken.copy_to(tmp_path / "whole")

    def curves():
        return [
            json.loads(file.read_text())["curve"] for file in killed.root.glob("train/*/work-*/progress.json")
        ]

    kill_when(killed, lambda: any(len(curve) >= 60 for curve in curves()), *flags)
    assert killed.rows(*flags)[title]["state"] != "done"
    shortest = 120
    with killed.started(*flags) as process:
        while process.poll() is None:
            with suppress(FileNotFoundError):
                shortest = min([shortest, *map(len, curves())])
            time.sleep(0.1)
    whole.run(*flags)

    assert process.returncode == 0
    assert shortest >= 60  # it never went back to an earlier epoch
    assert_frame_equal(killed.table(title, *flags), whole.table(title, *flags), check_exact=True)
    client = mlflow.MlflowClient(f"sqlite:///{killed.root}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert len(client.get_metric_history(run.info.run_id, "train_loss")) == 120


@pytest.mark.slow
def test_two_runs_on_one_root_do_each_piece_once_and_print_no_ray_logs(unbroken, project):
    import mlflow

    with project.started() as first, project.started() as second:
        out = first.communicate()[0] + second.communicate()[0]

    assert (first.returncode, second.returncode) == (0, 0), out
    assert "waiting for another run" in out
    assert out.count("done in") == len(project.rows()) == len(list(project.root.glob("*/*/attempt-*")))
    assert_frame_equal(project.table("report"), unbroken.table("report"), check_exact=True)
    client = mlflow.MlflowClient(f"sqlite:///{project.root}/mlflow.db")
    assert len(client.search_runs([client.get_experiment_by_name("tiny").experiment_id])) == 8
    assert not re.search(r"INFO|WARNING|pid=", out)
    assert all("INFO" in log.read_text() for log in (project.root / "logs").iterdir())
