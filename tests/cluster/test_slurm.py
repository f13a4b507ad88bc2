"""`clusters/slurm.sbatch` on real Slurm, across two hosts and with an MLflow server."""

import json
import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.cluster.hosts import ADDRESSES, answers
from tests.support.commands import REPOSITORY, TINY, Project, epochs_done, wait_for
from tests.support.manual import command_in

pytestmark = pytest.mark.cluster

SCRIPT = REPOSITORY / "clusters/slurm.sbatch"
SETTINGS = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=2
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=n[1-2] CPUs=2 RealMemory=9000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""
EXPERIMENT = TINY | {
    "methods": {"statnn": {"size": "small"}},
    "train": {"epochs": 600, "batch_size": 4},
    "seeds": [0],
    "resources": {"train": {"cpus": 1}},
}


@pytest.fixture(scope="module")
def slurm(network):
    folder = network.folder
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")  # any devices do
    (folder / "no-mem.sbatch").write_text(re.sub(r"#SBATCH --mem=.*\n", "", SCRIPT.read_text()))
    network.environment |= {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "HIDDENPROBE_ROOT": str(folder / "root"),
        "MLFLOW_TRACKING_URI": "http://login:5000",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    server = ["mlflow", "server", "--host", ADDRESSES["login"], "--allowed-hosts=login:5000", "--workers=1"]
    network.start("mlflow", server)
    network.run("umask 077; head -c 1024 /dev/urandom >key")
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "log", "seed")]
    network.start("munge", ["munged", "--foreground", "--force", f"--socket={folder}/munge", *files])
    wait_for((folder / "munge").exists)
    network.start("slurmctld", ["slurmctld", "-D"])
    for host in network.hosts:
        network.start(host.name, host.command("slurmd", "-D"))
    wait_for(
        lambda: answers("login", 6817) and network.run("sinfo --noheader --format=%D%T").strip() == "2idle",
        60,
    )
    return network


def submit(slurm, command):
    return re.search(r"\d+", slurm.run(command))[0]


def field_of(slurm, job, name):
    return re.search(rf"\b{name}=(\S+)", slurm.run(f"scontrol show job {job}"))[1]


def ended(slurm, job):
    """Wait for the job, and return its exit code and its log."""
    wait_for(lambda: field_of(slurm, job, "JobState") in ("COMPLETED", "FAILED"))
    return field_of(slurm, job, "ExitCode"), (slurm.folder / f"slurm-{job}.out").read_text()


@pytest.mark.parametrize("memory", ["--mem=32 --gpus-per-node=0", "--mem-per-gpu=16 --gpus-per-node=2"])
def test_a_job_with_too_little_memory_starts_nothing(slurm, memory):
    code, log = ended(slurm, submit(slurm, f"sbatch -N2 -c2 {memory} no-mem.sbatch quickstart"))
    assert (code, log) == ("2:0", "32 MB a node is too little for Ray. Raise --mem.\n")


def test_a_job_fails_as_its_run_does_and_may_be_given_memory_for_each_cpu(slurm):
    job = submit(
        slurm, "sbatch -N1 -c2 --mem-per-cpu=3000 --gpus-per-node=0 no-mem.sbatch no-such-experiment"
    )
    code, log = ended(slurm, job)
    assert code == "2:0"
    assert "Ray has 2 CPUs, 0 GPUs and 6000 MB." in log
    assert "no-such-experiment" in log.splitlines()[-1] + log.splitlines()[-2]


def test_a_requeued_job_resumes_to_the_same_scores_and_ends_cleanly(slurm):
    project = Project(slurm.folder, EXPERIMENT)
    command = command_in("runbooks/run-on-a-cluster.md", "sbatch")
    wait_for(lambda: answers("login", 5000))
    job = submit(
        slurm, command.replace("clusters/", f"{REPOSITORY}/clusters/").replace("quickstart", "tiny.yaml")
    )
    wait_for(lambda: epochs_done(project) > 0 or field_of(slurm, job, "JobState") == "FAILED")
    slurm.run(f"scontrol requeue {job}")
    wait_for(lambda: field_of(slurm, job, "JobState") == "PENDING", 60)
    assert 0 < epochs_done(project) < 600

    code, log = ended(slurm, job)
    assert (code, field_of(slurm, job, "Restarts")) == ("0:0", "1"), log
    resumed = log.rpartition("Ray has 4 CPUs, 0 GPUs and 16384 MB.")[2]
    assert re.findall(r"^(.*): done in", resumed, re.MULTILINE) == ["train statnn seed 0", "report"]
    assert resumed.splitlines()[-1] == "MLflow   http://login:5000", resumed  # the run's last line
    assert not re.search("MLflow (at|still)", resumed), resumed
    assert not list(slurm.folder.parent.glob("home/.hiddenprobe-token*"))
    for host in slurm.hosts:
        wait_for(lambda host=host: "raylet" not in slurm.run(" ".join(host.command("ps", "-e"))), 10)

    slurm.run("hiddenprobe run tiny.yaml --executor inline --root unbroken --until train")
    folders = [
        next(slurm.folder.glob(f"{root}/train/*/attempt-*/curve.json")).parent
        for root in ("root", "unbroken")
    ]
    assert_frame_equal(
        *(pl.read_parquet(folder / "predictions.parquet") for folder in folders), check_exact=True
    )
    curves = [json.loads((folder / "curve.json").read_text()) for folder in folders]
    assert curves[0] == curves[1]
