"""`ray job submit` on two hosts that share only an S3 server. The last test switches one of them off."""

import io
import json
import re
import shlex
import shutil
import time

import boto3
import numpy as np
import polars as pl
import pytest

from benchmarks.pages import write_sweep
from tests.cluster.hosts import ADDRESSES, answers
from tests.support.commands import REPOSITORY, wait_for
from tests.support.manual import block_with, command_in

pytestmark = pytest.mark.cluster

RUNBOOK = "runbooks/run-on-a-cluster.md"
ENDPOINT = f"http://{ADDRESSES['login']}:8333"
RATES = [0.0001 * 1.5**power for power in range(12)]
SMALL = "--set 'train={epochs: 3, batch_size: 7}' --set resources.train.cpus="


@pytest.fixture(scope="module")
def cluster(network):
    """The hosts, with a user's runs in the bucket. The job's folder has the experiment and the probes."""
    folder, (head, worker) = network.folder, network.hosts
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}]}
    actions = {"actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | actions]}))
    network.environment |= {
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": ENDPOINT,
        "RAY_API_SERVER_ADDRESS": f"http://{ADDRESSES['n1']}:8265",
        # Ray takes a minute to give up on a silent host.
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_timeout_ms": "3000",
    }
    # The server puts sockets in /tmp, so it gets one of its own. That may hide the clone's path.
    server = (
        f"cd {shlex.quote(str(REPOSITORY))}/.venv/seaweedfs/bin; mount -t tmpfs none /tmp;"
        f"exec env ./weed server -dir={folder} -ip={ADDRESSES['login']} -s3 -s3.config={folder}/s3.json"
        " -master.telemetry=false -master.volumeSizeLimitMB=128 -volume.max=20"
    )
    network.start("s3", ["unshare", "--mount", "bash", "-ec", server])
    node = ["ray", "start", "--block", "--num-cpus=2", f"--object-store-memory={2**28}"]
    of_head = ["--head", "--port=6379", f"--dashboard-host={ADDRESSES['n1']}", "--disable-usage-stats"]
    network.start("n1", head.command(*node, *of_head))

    write_sweep(folder / "job", 96)
    (folder / "job/sweep").rename(folder / "runs")
    shutil.move(folder / "job/classes.csv", folder / "job/labels.csv")
    (folder / "job/mine.yaml").write_text(
        block_with(RUNBOOK, "# mine.yaml").replace("val_accuracy", "accuracy")
    )
    wait_for(lambda: answers("n1", 8265), 120)
    _, log = network.start("n2", worker.command(*node, "--address=n1:6379"))
    wait_for(lambda: answers("login", 8333) and "runtime started" in log.read_text(), 120)
    network.s3 = boto3.client(
        "s3", "us-east-1", endpoint_url=ENDPOINT, aws_access_key_id="test", aws_secret_access_key="test"
    )
    network.s3.create_bucket(Bucket="bucket")
    for file in (folder / "runs").rglob("*.*"):
        if file.is_file():
            network.s3.upload_file(file, "bucket", file.relative_to(folder).as_posix())
    shutil.rmtree(folder / "runs")
    return network


def keys(cluster, prefix, pattern):
    pages = cluster.s3.get_paginator("list_objects_v2").paginate(Bucket="bucket", Prefix=prefix)
    names = [each["Key"] for page in pages for each in page.get("Contents", ())]
    return [name for name in names if re.search(pattern, name)]


def table(cluster, prefix, name):
    (key,) = keys(cluster, prefix, f"attempt-[^/]*/{name}.parquet")
    return pl.read_parquet(io.BytesIO(cluster.s3.get_object(Bucket="bucket", Key=key)["Body"].read()))


def alone(cluster, flags):
    """Run the experiment in one process on "login", and return a function that reads that root's tables."""
    cluster.run(f"cd job; hiddenprobe run mine.yaml --executor inline --root ../alone {flags}")
    return lambda pattern: pl.read_parquet(
        max(cluster.folder.glob(f"alone/{pattern}"), key=lambda file: file.stat().st_mtime)
    )


def test_one_fit_across_two_hosts_equals_the_same_on_one(cluster):
    flags = (
        f"--until train --set sweep=null --set rank=null --set compare=null --set probes.labels=null {SMALL}2"
    )
    flags += " --set 'methods={hiddenprobe: {size: small, head: neural}}'"
    job = command_in(RUNBOOK, "mine.yaml").replace("bucket/root", "bucket/shared-fit")
    cluster.run(f"cd job; {job} {flags} --set resources.train.workers=2")
    log = cluster.run(
        shlex.join(cluster.hosts[0].command("bash", "-c", 'cat "$XDG_DATA_HOME"/*/*/logs/mine-*'))
    )
    assert set(re.findall(r"ip=([\d.]+), pid=\d+\) world_rank", log)) == {ADDRESSES["n1"], ADDRESSES["n2"]}
    on_two = table(cluster, "shared-fit/train/", "predictions")
    on_one = alone(cluster, flags)("train/*/*/predictions.parquet")
    assert on_two["model_id"].to_list() == on_one["model_id"].to_list()
    spread = on_one["prediction"].std()
    assert spread > 0.001
    np.testing.assert_allclose(on_two["prediction"], on_one["prediction"], rtol=0, atol=spread / 50)


def test_runs_in_a_bucket_are_ranked_compared_and_swept_though_a_host_is_lost(cluster):
    flags = f"{SMALL}1 --set 'sweep={{epochs: 40, space: {{lr: {RATES}}}}}'"
    flags += " --set 'methods={statnn: {size: small}}'"
    job, log = cluster.start("job", ["bash", "-c", f"cd job; {command_in(RUNBOOK, 'mine.yaml')} {flags}"])
    processes = shlex.join(cluster.hosts[1].command("ps", "-eo", "args"))

    def trials_done():
        return len(keys(cluster, "root/sweep/", "result-end.json"))

    wait_for(lambda: time.sleep(1) or job.poll() is not None or trials_done() >= 2)
    assert "TrainWorker" in cluster.run(processes), log.read_text()
    cluster.hosts[1].power_off()
    assert trials_done() < len(RATES)
    assert job.wait(400) == 0, log.read_text()

    expected = alone(cluster, flags)
    for stage, name, columns in (
        ("rank", "ranking", ["file", "rank"]),
        ("compare", "networks", ["file", "family", "relation"]),
        ("sweep", "trials", ["trial", "state", "score"]),
        ("report", "results", ["split", "metric", "value"]),
    ):
        found = table(cluster, f"root/{stage}/", name).select(columns)
        assert found.equals(expected(f"{stage}/*/attempt-*/{name}.parquet").select(columns)), stage
        assert len(found) > 10
    assert table(cluster, "root/compare/", "networks")["family"].n_unique() == 24
