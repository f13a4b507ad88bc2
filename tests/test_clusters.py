"""The cluster definitions: each against its schema. The tests of jobs run the local one."""

import shlex
import subprocess

import pytest
import yaml

from tests.support.commands import REPOSITORY, hiddenprobe

CLUSTERS = REPOSITORY / "clusters"


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launcher_file_meets_rays_schema_and_keeps_the_dashboard_private(cloud):
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((CLUSTERS / f"{cloud}.yaml").read_text())
    validate_config({"cluster_synced_files": [], **config})  # which `ray up` fills in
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
