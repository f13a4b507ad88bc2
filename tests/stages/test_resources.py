import pytest
import torch

from hiddenprobe.errors import InputError
from stages.support.resources import DeviceWorkers, Request, fit_request
from tests.support.commands import wait_for


@pytest.mark.parametrize(
    ("asked", "nodes", "expected"),
    [
        ({}, [(1, 0)], Request(1, 0, 1)),
        ({}, [(64, 0)], Request(4, 0, 16)),
        ({}, [(64, 0), (8, 1), (8, 2)], Request(2, 1, 3)),
        ({"gpus": 0.3, "cpus": 1}, [(16, 2)], Request(1, 0.3, 6)),
        ({"gpus": 0.1, "cpus": 1}, [(4, 2)], Request(1, 0.1, 4)),
        ({"gpus": 0, "parallel": 3}, [(4, 2)], Request(1, 0, 3)),
    ],
)
def test_concurrency_follows_the_nodes(asked, nodes, expected):
    assert fit_request(DeviceWorkers(**asked), "train", nodes, wait=False) == expected


def test_a_worker_must_fit_on_one_node_unless_the_user_waits():
    asked, nodes = DeviceWorkers(cpus=6, gpus=1, parallel=2), [(8, 0), (4, 1)]
    with pytest.raises(InputError, match="wait_for_autoscaling"):
        fit_request(asked, "train", nodes, wait=False)
    assert fit_request(asked, "train", nodes, wait=True) == Request(6, 1, 2)


@pytest.mark.parametrize("request_", ["trace.gpus=0.5", "train.gpus=1", "train.cpus=64"])
def test_a_request_that_cannot_be_met_fails_before_any_work(cluster, project, request_):
    error = project.run(f"resources.{request_}", expect=2).err
    assert f"resources.{request_.partition('.')[0]}" in error
    assert "2 CPUs and 0 GPUs" in error
    assert not (project.root / "build").exists()


def test_work_waits_for_a_gpu_node_if_asked_and_is_then_scheduled_on_it(cluster, finished):
    flags = ["probes.seed=3", "seeds=[0]", "methods=[hiddenprobe-cached]"]
    resources = "resources={wait_for_autoscaling: true, trace: {gpus: 0.5, parallel: 2}, train: {gpus: 1}}"
    with finished.started(*flags, resources, RAY_ADDRESS=cluster.address) as process:
        wait_for(lambda: "trace: 0%" in process.stdout.readline() or process.poll() is not None)
        node = cluster.add_node(num_cpus=2, num_gpus=1, object_store_memory=2**27)
        try:
            out, _ = process.communicate()
        finally:
            cluster.remove_node(node)
    assert process.returncode == 0, out
    assert finished.summary("trace", *flags)["gpu_ids"] == ["0"]
    assert finished.summary("train hiddenprobe-cached seed 0", *flags)["gpu_ids"] == ["0"]
    assert ("ran on the CPU" in out) == (not torch.cuda.is_available())
