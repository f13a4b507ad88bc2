"""The cluster definitions and the Makefile, through Ray's own code or against stand-in programs.

Nothing here starts Ray or reaches a cloud. The tests of jobs run the local script for real, and
`tests/cluster` the Slurm script.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from stages.workers.resources import Machine, Resources, fit_request
from tests.support.commands import REPOSITORY, background, hiddenprobe
from tests.support.manual import command_in

CLUSTERS = REPOSITORY / "clusters"
GIB = 2**30


def launcher_config(cloud):
    """Return the file as `ray up` sees it, merged with Ray's defaults."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(yaml.safe_load((CLUSTERS / f"{cloud}.yaml").read_text()))


def node_config(config, node_type):
    return config["available_node_types"][node_type]["node_config"]


def docker_run_command(config, as_head):
    """Return what Ray would run on a VM to start the container, where only a worker has a GPU."""
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    commands = []

    def run_over_ssh(command, **options):
        commands.append(command)
        if command == "nvidia-smi" and as_head:
            raise subprocess.CalledProcessError(9, command)
        answers = {
            "command -v docker": b"/usr/bin/docker",
            ".Config.Env": b"[]",
            ".Runtimes": b"map[nvidia:{nvidia-container-runtime []}]",
            "/proc/meminfo": b"MemAvailable: 32000000 kB",
        }
        return next((answer for question, answer in answers.items() if question in command), b"")

    runner = DockerCommandRunner(
        config["docker"],
        log_prefix="",
        node_id="node",
        provider=None,
        auth_config=config["auth"],
        cluster_name=config["cluster_name"],
        process_runner=None,
        use_internal_ip=True,
    )
    runner.ssh_command_runner.run = run_over_ssh
    runner.run_init(as_head=as_head, file_mounts={}, sync_run_yet=True)
    (command,) = [command for command in commands if command.startswith("docker run")]
    return command


def stand_ins(folder, **scripts):
    """Write Python programs with these names, and return a PATH that finds them first."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, script in scripts.items():
        (folder / f"{name}.py").write_text(f"import json, os, pathlib, socket, sys, time\n{script}\n")
        command = shlex.join([sys.executable, "-S", str(folder / f"{name}.py")])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launcher_file_meets_rays_schema_and_keeps_the_dashboard_private(cloud):
    from ray.autoscaler._private.util import validate_config

    config = launcher_config(cloud)
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launcher_installs_nothing_over_the_image(cloud):
    config = launcher_config(cloud)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_workers_container_is_shown_its_gpu_and_every_container_the_root(cloud):
    head, worker = (docker_run_command(launcher_config(cloud), as_head) for as_head in (True, False))
    assert "--runtime=nvidia" in worker
    assert "--env NVIDIA_VISIBLE_DEVICES=all" in worker
    assert "NVIDIA_VISIBLE_DEVICES" not in head
    for command in (head, worker):
        assert "--env HIDDENPROBE_ROOT=" in command
        assert "--env MLFLOW_TRACKING_URI=" in command


def test_on_aws_ray_falls_back_on_neither_its_old_image_nor_its_default_role(monkeypatch):
    from ray.autoscaler._private.aws import config as aws

    for connect in ("_client", "_resource"):
        monkeypatch.setattr(aws, connect, lambda *_: pytest.fail("Ray would look for its default role"))
    config = aws._configure_iam_role(launcher_config("aws"))
    aws._check_ami(config)  # fills in the default image
    for node_type in config["available_node_types"]:
        assert node_config(config, node_type)["ImageId"] not in aws.DEFAULT_AMI.values()
        assert node_config(config, node_type)["IamInstanceProfile"]["Name"]


def test_on_gcp_every_node_has_an_account_of_the_users():
    config = launcher_config("gcp")
    for node_type in config["available_node_types"]:
        (account,) = node_config(config, node_type)["serviceAccounts"]
        assert account == {"email": "CHANGE-ME", "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}


def test_the_image_has_compilers_and_openmp_and_claims_no_gpu():
    lines = (CLUSTERS / "Dockerfile").read_text().splitlines()
    instructions = "\n".join(line for line in lines if not line.startswith("#"))
    packages = re.search(r"apt-get install (.*)", instructions)[1].split()
    assert {"gcc", "g++", "libc6-dev", "libgomp1"} <= set(packages)
    assert "NVIDIA_VISIBLE_DEVICES" not in instructions


def test_the_ray_jobs_pods_meet_kubernetes_schemas():
    import kubernetes_validate

    *plain, job = yaml.safe_load_all((CLUSTERS / "rayjob.yaml").read_text())
    spec = job["spec"]["rayClusterSpec"]
    groups = [spec["headGroupSpec"], *spec["workerGroupSpecs"]]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        for group in groups
    ]
    for document in (*plain, *pods):
        kubernetes_validate.validate(document, kubernetes_validate.utils.latest_version(), strict=True)
    assert f"ray=={spec['rayVersion']}\n" in (REPOSITORY / "constraints.txt").read_text()


def command_and_worker(platform):
    if platform == "kubernetes":
        *_, job = yaml.safe_load_all((CLUSTERS / "rayjob.yaml").read_text())
        (group,) = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        memory = int(limits["memory"].removesuffix("Gi")) * GIB
        worker = Machine(int(limits["cpu"]), int(limits["nvidia.com/gpu"]), memory)
        return shlex.split(job["spec"]["entrypoint"]), worker
    machines = {"g5.2xlarge": Machine(8, 1, 32 * GIB), "g2-standard-8": Machine(8, 1, 32 * GIB)}
    config = node_config(launcher_config(platform), "gpu")
    command = shlex.split(command_in("runbooks/run-on-a-cluster.md", "wait_for_autoscaling"))
    return command, machines[config.get("InstanceType") or config["machineType"]]


@pytest.mark.parametrize("platform", ["aws", "gcp", "kubernetes"])
def test_a_job_that_starts_with_no_gpu_node_plans_and_asks_for_most_of_one(platform, tmp_path):
    command, worker = command_and_worker(platform)
    arguments = command[command.index("run") :]
    assert "hiddenprobe-cnn" in hiddenprobe(*arguments, "--dry-run", "--root", tmp_path).out

    settings = {"train": {}, "trace": {}}
    for section, name, value in re.findall(r"resources\.(train|trace)\.(\w+)=(\S+)", " ".join(arguments)):
        settings[section][name] = yaml.safe_load(value)
    resources, head = Resources(**settings), Machine(4, 0, 16 * GIB)
    train = fit_request(resources.train, "train", [head], wait=True)
    trace = fit_request(resources.trace, "trace", [head], wait=True)
    for request in (train, trace):
        assert request.gpus == 1
        assert worker.cpus / 2 <= request.cpus < worker.cpus
    assert worker.memory / 4 <= train.memory <= worker.memory / 2


def test_the_slurm_script_refuses_to_start_without_a_shared_root():
    result = subprocess.run(["bash", CLUSTERS / "slurm.sbatch"], capture_output=True, text=True)
    assert "HIDDENPROBE_ROOT: must be a folder" in result.stderr


# Runs until a file named after the program appears beside it.
SERVER = """pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
print("Ray runtime started", flush=True)
while not pathlib.Path(__file__).with_suffix(".stop").exists():
    time.sleep(0.02)
sys.exit(5)"""


@pytest.fixture
def local_script(tmp_path):
    """`local.sh` on a folder, with stand-ins for both servers and a socket where MLflow would listen."""
    programs, folder = tmp_path / "bin", tmp_path / "a cluster"
    folder.mkdir()
    path = stand_ins(programs, ray=SERVER, mlflow=SERVER)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def run(stopping="ray"):
            for file in [*programs.glob("*.stop"), *programs.glob("*.pid")]:
                file.unlink()
            port = str(listener.getsockname()[1])
            with background(["bash", CLUSTERS / "local.sh", folder], PATH=path, MLFLOW_PORT=port) as process:
                first_line = process.stdout.readline()
                (programs / f"{stopping}.stop").touch()
                code = process.wait(60)
                for file in programs.glob("*.pid"):  # neither server outlives the script
                    with pytest.raises(ProcessLookupError):
                        os.kill(int(file.stem), 0)
                return first_line, code

        yield SimpleNamespace(run=run, folder=folder)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_local_script_ends_with_either_server_and_starts_again_on_its_folder(local_script):
    (local_script.folder / "notes.txt").write_text("mine")
    tokens = set()
    for server in ("ray", "mlflow"):
        first_line, code = local_script.run(stopping=server)
        assert (first_line[:5], code) == ("Ready", 5)
        tokens.add((local_script.folder / "token").read_text())
    assert len(tokens) == 1
    assert (local_script.folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("env", "export RAY_AUTH_MODE=token\n"),
        ("env/bin/python", "a virtual environment"),
        ("ray.log", "mine"),
        ("mlflow.log", "mine"),
        ("token", ""),
        ("home/notes.txt", "mine"),
        ("home/ray_bootstrap_config.yaml", "provider: {type: aws}\n"),
    ],
)
def test_the_local_script_leaves_a_users_file_and_writes_nothing(local_script, name, text):
    file = local_script.folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    before = contents(local_script.folder)
    first_line, code = local_script.run()
    assert code == 2
    assert str(local_script.folder / name.partition("/")[0]) in first_line
    assert contents(local_script.folder) == before


def write_first_releases_folder(folder):
    (folder / "home").mkdir()
    (folder / "home/ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (folder / "token").write_text("0" * 64)
    (folder / "ray.log").write_text("Ray runtime started\n")
    (folder / "mlflow.log").write_text("an earlier run\n")
    (folder / "env").write_text(
        "export RAY_AUTH_MODE=token\n"
        "export RAY_AUTH_TOKEN_PATH=/moved/token\n"
        "export RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265\n"
        "export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0\n"
        "export RAY_USAGE_STATS_ENABLED=0\n"
        "export RAY_USAGE_STATS_REPORT_URL=disabled:\n"
        "export MLFLOW_DISABLE_TELEMETRY=true\n"
        "export MLFLOW_MODEL_CATALOG_URI=''\n"
        "export MLFLOW_TRACKING_URI=http://127.0.0.1:5000\n"
        "export HIDDENPROBE_ROOT=/moved/root\n"
    )


@pytest.mark.parametrize("deleted", [None, "env", "token"])
def test_the_local_script_starts_on_a_folder_of_the_first_release(local_script, deleted):
    write_first_releases_folder(local_script.folder)
    if deleted:
        (local_script.folder / deleted).unlink()
    assert local_script.run()[0].startswith("Ready")
    assert "/moved" not in (local_script.folder / "env").read_text()


def test_in_its_own_folder_the_local_script_keeps_added_lines_and_linked_files(local_script, tmp_path):
    write_first_releases_folder(local_script.folder)
    env, log = local_script.folder / "env", local_script.folder / "ray.log"
    env.write_text(env.read_text() + "export AWS_PROFILE=mine\n")
    assert local_script.run()[1] == 2
    assert "AWS_PROFILE" in env.read_text()

    env.unlink()
    log.rename(tmp_path / "kept.log")
    log.symlink_to(tmp_path / "kept.log")
    assert local_script.run()[1] == 2
    assert (tmp_path / "kept.log").read_text() == "Ray runtime started\n"


@pytest.mark.parametrize("file", ["Makefile", "clusters/local.sh", "clusters/slurm.sbatch"])
def test_nothing_needs_a_newer_make_or_bash_than_macos_has(file):
    newer = r"--output-sync|\.ONESHELL|\.SHELLFLAGS|wait -n|mapfile|readarray|declare -A|&>>|\|&"
    assert not re.findall(newer, (REPOSITORY / file).read_text())


# Each suite prints, waits for the other to have printed, and prints again.
PYTEST = """suite = "library" if "tests/hiddenprobe" in sys.argv else "pipeline"
print(suite, "began", *sys.argv[1:], flush=True)
pathlib.Path(f"{suite}.began").touch()
deadline = time.monotonic() + 60
while len(list(pathlib.Path().glob("*.began"))) < 2:
    assert time.monotonic() < deadline, "the suites did not run side by side"
    time.sleep(0.02)
time.sleep(0 if suite == "library" else 0.5)
print(suite, "ended", file=sys.stderr)
sys.exit(suite == os.environ["FAILING"])"""


@pytest.mark.parametrize("failing", ["", "library", "pipeline"])
def test_make_test_runs_both_suites_at_once_shows_each_whole_and_fails_with_either(failing, tmp_path):
    shutil.copy(REPOSITORY / "Makefile", tmp_path)
    stand_ins(tmp_path / ".venv/bin", pytest=PYTEST)
    for name in ("pyproject.toml", "constraints.txt", ".venv/.installed"):
        (tmp_path / name).touch()
    environment = {"PATH": os.environ["PATH"], "FAILING": failing}
    result = subprocess.run(["make", "test"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode != 0) == bool(failing), result.stdout + result.stderr
    library = ["hiddenprobe", "test_benchmarks.py", "test_clusters.py"]
    for suite, folders in (
        ("library", " ".join(f"tests/{path}" for path in library)),
        ("pipeline", " ".join(f"--ignore=tests/{path}" for path in library)),
    ):
        assert f"{suite} began -m not (slow or pages or cluster) {folders}\n{suite} ended\n" in result.stdout
