"""Runs that are killed, or that share a root with another."""

import re

import pytest
from polars.testing import assert_frame_equal

from tests.support.commands import TINY, Project, epochs_done, mlflow_runs, wait_for


def kill_when(project, condition, *flags, **environment):
    with project.started(*flags, **environment) as process:
        wait_for(lambda: condition() or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        process.kill()


@pytest.mark.slow
def test_a_run_killed_in_a_stage_keeps_its_shards_and_has_every_id_once(cluster, tmp_path):
    document = TINY | {
        "zoo": TINY["zoo"] | {"runs": 60, "steps": 8},
        "resources": {"build": {"shard_size": 2}},
    }
    killed, uninterrupted = Project(tmp_path / "killed", document), Project(tmp_path / "whole", document)
    kill_when(
        killed,
        lambda: len(list(killed.root.glob("build/*/work-*/receipts/*.json"))) >= 3,
        "--until",
        "pad",
        RAY_ADDRESS=cluster.address,
    )
    assert killed.rows()["build"]["state"] == "missing"

    out = killed.run_on_ray("--until", "pad").out
    uninterrupted.run("--until", "pad")

    assert 3 <= int(re.search(r"resuming with (\d+) of 30 shards", out)[1]) < 30
    assert killed.table("pad")["model_id"].n_unique() == len(killed.table("pad")) == 120
    assert_frame_equal(killed.table("pad"), uninterrupted.table("pad"), check_exact=True)


@pytest.mark.slow
def test_training_killed_part_way_resumes_and_equals_an_unbroken_run(cluster, unbroken, tmp_path):
    flags = ["seeds=[0]", "methods={hiddenprobe: {size: small, head: neural, epochs: 60, dropout: 0.1}}"]
    killed, uninterrupted = unbroken.copy_to(tmp_path / "killed"), unbroken.copy_to(tmp_path / "whole")
    title, epochs_seen = "train hiddenprobe seed 0", [60]

    kill_when(killed, lambda: epochs_done(killed) >= 30, *flags, RAY_ADDRESS=cluster.address)
    assert killed.rows(*flags)[title]["state"] != "done"
    with killed.started(*flags, "--executor=inline") as process:
        wait_for(lambda: epochs_seen.append(epochs_done(killed) or 60) or process.poll() is not None)
    uninterrupted.run(*flags)

    assert process.returncode == 0
    assert min(epochs_seen) >= 30  # it never went back to an earlier epoch
    assert_frame_equal(killed.table(title, *flags), uninterrupted.table(title, *flags), check_exact=True)
    client, (run,) = mlflow_runs(f"sqlite:///{killed.root}/mlflow.db")
    assert len(client.get_metric_history(run.info.run_id, "train_loss")) == 60


@pytest.mark.slow
def test_a_driver_killed_in_a_sweep_redoes_no_trial_and_chooses_the_same(cluster, unbroken, tmp_path):
    space = "{lr: {log_uniform: [0.0001, 0.1]}, dropout: [0, 0.1]}"
    flags = [
        "--until",
        "sweep",
        "methods={hiddenprobe-cached: {size: small, head: neural}}",
        f"sweep={{search: asha, trials: 12, epochs: 9, space: {space}}}",
    ]
    killed, uninterrupted = unbroken.copy_to(tmp_path / "killed"), unbroken.copy_to(tmp_path / "whole")

    def results():
        return {
            file: file.stat().st_mtime_ns for file in killed.root.glob("sweep/*/work-*/trial-*/result-*.json")
        }

    # It starts on an embedded cluster of one CPU, and is finished on two workers of another.
    kill_when(killed, lambda: len(results()) >= 8, *flags, RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
    before = results()
    killed.run_on_ray(*flags, "resources.train.parallel=2")
    uninterrupted.run(*flags)

    assert before.items() < results().items()
    trials = [
        project.table("sweep hiddenprobe-cached", *flags[2:]).drop("seconds")
        for project in (killed, uninterrupted)
    ]
    assert_frame_equal(*trials, check_exact=True)
    assert {"finished", "stopped"} == set(trials[0]["state"])
    assert set(trials[0]["epochs"]) <= {1, 3, 9}
    assert len(mlflow_runs(f"sqlite:///{killed.root}/mlflow.db")[1]) == 13


@pytest.mark.slow
def test_two_runs_on_one_root_do_each_piece_once_whatever_their_shards_and_workers(
    cluster, unbroken, tmp_path
):
    resources = {
        "build": {"shard_size": 3},
        "trace": {"parallel": 2, "batch_size": 3},
        "train": {"parallel": 2},
    }
    project = Project(tmp_path, TINY | {"resources": resources, "seeds": [1]})
    with project.started() as first, project.started(RAY_ADDRESS=cluster.address) as second:
        out = first.communicate()[0] + second.communicate()[0]

    assert (first.returncode, second.returncode) == (0, 0), out
    assert "waiting for another run" in out
    assert out.count("done in") == len(project.rows()) == len(list(project.root.glob("*/*/attempt-*")))
    assert len(project.rows()["pad"]["files"]) > len(unbroken.rows()["pad"]["files"])
    assert_frame_equal(project.table("report"), unbroken.table("report").filter(seed=1), check_exact=True)
    assert len(mlflow_runs(f"sqlite:///{project.root}/mlflow.db")[1]) == 4
    assert not re.search(r"INFO|WARNING|pid=", out)
    assert all("INFO" in log.read_text() for log in (project.root / "logs").iterdir())
