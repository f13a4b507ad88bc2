"""The cluster definitions: each against its schema, and the local one for real."""

import os
import shlex
import signal
import subprocess

import pytest
import yaml

from tests.support.commands import BIN, REPOSITORY, background, free_port, hiddenprobe, mlflow_runs

CLUSTERS = REPOSITORY / "clusters"


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launcher_file_meets_rays_schema_and_keeps_the_dashboard_private(cloud):
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((CLUSTERS / f"{cloud}.yaml").read_text())
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all(
        name in str(config["docker"]["run_options"]) for name in ("HIDDENPROBE_ROOT", "MLFLOW_TRACKING_URI")
    )


def test_the_ray_jobs_pods_meet_kubernetes_schemas_and_its_command_plans(tmp_path):
    import kubernetes_validate

    *plain, job = yaml.safe_load_all((CLUSTERS / "rayjob.yaml").read_text())
    spec = job["spec"]["rayClusterSpec"]
    groups = [spec["headGroupSpec"], *spec["workerGroupSpecs"]]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        for group in groups
    ]
    for each in (*plain, *pods):
        kubernetes_validate.validate(each, kubernetes_validate.utils.latest_version(), strict=True)
    assert f"ray=={spec['rayVersion']}\n" in (REPOSITORY / "constraints.txt").read_text()
    arguments = shlex.split(job["spec"]["entrypoint"])[3:]
    assert "sweep hiddenprobe-cnn" in hiddenprobe(*arguments, "--dry-run", "--root", tmp_path).out


def test_the_slurm_script_refuses_to_start_without_a_shared_root():
    subprocess.run(["bash", "-n", CLUSTERS / "slurm.sbatch"], check=True)
    result = subprocess.run(["bash", CLUSTERS / "slurm.sbatch"], capture_output=True, text=True)
    assert "HIDDENPROBE_ROOT: must be a folder" in result.stderr


@pytest.mark.slow
def test_the_local_cluster_takes_a_job_and_tracks_it(project, tmp_path):
    ports = {name: str(free_port()) for name in ("RAY_PORT", "DASHBOARD_PORT", "MLFLOW_PORT")}
    path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    with background([CLUSTERS / "local.sh", tmp_path / "cluster"], **ports, **path) as process:
        assert "Ready" in process.stdout.readline()
        job = f"python -m pipeline run {project.file} --set methods=statnn --set seeds=0"
        command = f"source {tmp_path}/cluster/env && ray job submit --working-dir . -- {job}"
        result = subprocess.run(
            ["bash", "-c", command], cwd=REPOSITORY, env=os.environ | path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert len(mlflow_runs(f"http://127.0.0.1:{ports['MLFLOW_PORT']}")[1]) == 1
        process.send_signal(signal.SIGTERM)
        process.wait(60)
    assert len(list(tmp_path.glob("cluster/root/report/*/*/report.html"))) == 1
