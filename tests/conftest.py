import os
import tempfile
from pathlib import Path

import pytest

from pipeline.cluster.connection import private_head_environment
from pipeline.tracking.mlflow_runs import ENVIRONMENT

# Set before anything imports Ray, so that no test contacts an address outside this machine.
_HOME = tempfile.TemporaryDirectory(prefix="hiddenprobe-tests-")
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "HIDDENPROBE_ROOT"):
    os.environ.pop(name, None)
_PRIVATE = private_head_environment(Path(_HOME.name))
HEAD_HOME = _PRIVATE.pop("HOME")
os.environ.update(_PRIVATE | ENVIRONMENT, AWS_EC2_METADATA_DISABLED="true", HF_HUB_OFFLINE="1")
os.environ.update(XDG_CACHE_HOME=f"{_HOME.name}/cache", ORT_DISABLE_TELEMETRY="1")

# Without a GPU, Triton's interpreter runs the kernels. This too must be set before they are imported.
if not Path("/proc/driver/nvidia").exists():
    os.environ.setdefault("TRITON_INTERPRET", "1")

pytest.register_assert_rewrite("tests.support")
from tests.support.commands import TINY, Project, free_port  # noqa: E402

# Every worker's S3 and Cloud Storage are the servers that a test starts on these ports.
for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)
os.environ.update(
    STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{free_port()}",
    HIDDENPROBE_CPU_FALLBACK="1",  # the tests' nodes claim GPUs that they do not have
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
    **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing"),
    **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
)


@pytest.fixture(scope="session")
def cluster():
    """One real cluster that this process is connected to."""
    # Imported now, so that their loggers write to pytest's streams and not to one run's log.
    import mlflow  # noqa: F401
    import ray.data
    import ray.train
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 2, "num_gpus": 0, "include_dashboard": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", HEAD_HOME)
        started = Cluster(initialize_head=True, head_node_args={**head, "object_store_memory": 2**28})
    ray.init(started.address)
    yield started
    ray.shutdown()
    started.shutdown()


@pytest.fixture
def project(tmp_path):
    """The tiny experiment, with nothing run yet."""
    return Project(tmp_path, TINY)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The tiny experiment, run inline to its report. Tests must not change it."""
    project = Project(tmp_path_factory.mktemp("unbroken"), TINY)
    project.first_output = project.run().out
    return project


@pytest.fixture(scope="session")
def ran_on_ray(cluster, tmp_path_factory):
    """The same, run on Ray."""
    project = Project(tmp_path_factory.mktemp("on_ray"), TINY)
    project.first_output = project.run_on_ray().out
    return project


@pytest.fixture
def finished(unbroken, tmp_path):
    """A test's own copy of the finished tiny experiment."""
    return unbroken.copy_to(tmp_path)
