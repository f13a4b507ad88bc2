"""How `resources` is fitted to a cluster's nodes."""

import pytest
import torch

from hiddenprobe.core.errors import InputError
from stages.workers.resources import Machine, TrainWorkers, fit_request
from tests.support.commands import extra_node, wait_for


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        ({}, [(1, 0)], (1, 0, 1)),
        ({}, [(64, 0)], (4, 0, 16)),
        ({}, [(64, 0), (8, 1), (8, 2)], (2, 1, 3)),
        ({"gpus": 0.3, "cpus": 1}, [(16, 2)], (1, 0.3, 6)),
        ({"gpus": 0.1, "cpus": 1}, [(4, 2)], (1, 0.1, 4)),
        ({"gpus": 0, "parallel": 3}, [(4, 2)], (1, 0, 3)),
        ({"workers": 2}, [(3, 0), (2, 0)], (1, 0, 2)),
    ],
)
def test_concurrency_follows_the_nodes(settings, nodes, expected):
    request = fit_request(
        TrainWorkers(**settings), "train", [Machine(*node, 2**30) for node in nodes], wait=False
    )
    assert (request.cpus, request.gpus, request.parallel) == expected


def test_a_worker_must_fit_on_one_node_unless_the_user_waits():
    settings, nodes = TrainWorkers(cpus=6, gpus=1, parallel=2), [Machine(8, 0, 2**30), Machine(4, 1, 2**30)]
    with pytest.raises(InputError, match="wait_for_autoscaling"):
        fit_request(settings, "train", nodes, wait=False)
    assert fit_request(settings, "train", nodes, wait=True).parallel == 2


@pytest.mark.parametrize("override", ["trace.gpus=0.5", "train.gpus=1", "train.cpus=64", "train.workers=3"])
def test_a_request_that_cannot_be_met_fails_before_any_work(cluster, project, override):
    error = project.run_on_ray(f"resources.{override}", expect=2).err
    assert f"resources.{override.partition('.')[0]}" in error
    assert "2 CPUs and 0 GPUs" in error
    assert not (project.root / "build").exists()


@pytest.mark.slow
def test_work_waits_for_a_gpu_node_if_asked_and_then_shares_its_gpu(cluster, finished):
    import ray

    flags = [
        "probes.seed=3",
        "methods={hiddenprobe-cached: {size: small, head: neural}}",
        "sweep.space.lr=[0.01, 0.02]",
    ]
    resources = "{trace: {gpus: 1, parallel: 1}, train: {gpus: 0.5, parallel: 2}, wait_for_autoscaling: yes}"
    with finished.started(
        "--until", "sweep", *flags, f"resources={resources}", RAY_ADDRESS=cluster.address
    ) as process:
        wait_for(lambda: "trace: 0%" in process.stdout.readline() or process.poll() is not None)
        with extra_node(cluster, num_cpus=2, num_gpus=1):

            def half_gpu_groups():
                groups = ray.util.placement_group_table().values()
                return sum(
                    group["state"] == "CREATED" and group["bundles"][0].get("GPU") == 0.5 for group in groups
                )

            wait_for(lambda: half_gpu_groups() == 2)
            out, _ = process.communicate()
    assert process.returncode == 0, out
    assert finished.summary("trace", *flags)["gpu_ids"] == ["0"]
    assert finished.table("sweep hiddenprobe-cached", *flags)["state"].to_list() == ["finished"] * 2
    assert ("ran on the CPU" in out) == (not torch.cuda.is_available())
