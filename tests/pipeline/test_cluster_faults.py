"""Workers, nodes and disks that fail, on a cluster of several nodes."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from polars.testing import assert_frame_equal

from tests.support.commands import DEFAULT_LR_SPACE, TINY, Project, epochs_done, extra_node, wait_for

pytestmark = pytest.mark.slow


def workers(node, title):
    """Return the Ray workers with that process title, on a node that these tests started."""
    processes = []
    for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(f"ray::{title}"):
                processes.append(process)
    return processes


def test_a_run_outlives_a_trace_actor_a_train_worker_and_a_whole_node(cluster, unbroken, tmp_path):
    # Only the added nodes have a GPU, so all of the work lands on them.
    flags = ["seeds=[0]", "probes.count=4096", "methods={hiddenprobe-cached: {size: small}}"]
    flags += [
        f"methods.hiddenprobe-cached.{setting}"
        for setting in ("head=neural", "layers=[0]", "width=8", "epochs=30", "dropout=0.1")
    ]
    disrupted, undisrupted = unbroken.copy_to(tmp_path / "harmed"), unbroken.copy_to(tmp_path / "whole")
    gpu_node = {"num_cpus": 1, "num_gpus": 1}

    with (
        extra_node(cluster, **gpu_node) as node,
        disrupted.started(*flags, RAY_ADDRESS=cluster.address) as process,
    ):
        wait_for(lambda: list(disrupted.root.glob("trace/*/work-*/receipts/*.json")))
        for actor in workers(node, "MapWorker") + workers(cluster.head_node, "MapWorker"):
            actor.kill()  # the reader, the tracer and the writer
        wait_for(lambda: epochs_done(disrupted) >= 5)
        workers(node, "RayTrainWorker")[0].kill()
        wait_for(lambda: epochs_done(disrupted) >= 15)
        workers(node, "RayTrainWorker")[0].suspend()  # so that the fit cannot end while a spare node starts
        spare = cluster.add_node(object_store_memory=2**27, **gpu_node)
        try:
            cluster.remove_node(node, allow_graceful=False)
            assert epochs_done(disrupted) < 30
            out, _ = process.communicate()
        finally:
            cluster.remove_node(spare)
    undisrupted.run(*flags)

    assert process.returncode == 0, out
    for title in ("trace", "train hiddenprobe-cached seed 0"):
        assert_frame_equal(disrupted.table(title, *flags), undisrupted.table(title, *flags), check_exact=True)


def test_losing_the_only_node_that_can_do_the_work_stops_the_run_with_the_cause(cluster, finished):
    flags = ["--until", "trace", "probes.count=4096"]
    with (
        extra_node(cluster, num_cpus=1, num_gpus=1) as node,
        finished.started(*flags, RAY_ADDRESS=cluster.address) as process,
    ):
        wait_for(lambda: list(finished.root.glob("trace/*/work-*/receipts/*.json")))
        cluster.remove_node(node, allow_graceful=False)
        out, _ = process.communicate()
    assert process.returncode == 1
    assert "trace failed: a node was lost" in out
    assert "resuming with" in finished.run_on_ray(*flags).out
    assert finished.table("trace", flags[2])["model_id"].n_unique() == 32


def test_a_full_disk_is_named_and_the_next_run_gives_the_unbroken_result(cluster, unbroken, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        methods = {"hiddenprobe": TINY["methods"]["hiddenprobe"]}
        project = Project(
            tmp_path,
            TINY | {"methods": methods, "seeds": [0], "sweep": {"epochs": 20, "space": DEFAULT_LR_SPACE}},
            disk / "root",
        )

        def fill():
            wait_for(lambda: list(disk.glob("root/sweep/*/work-*/trial-*/progress.json")))
            with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(2**20))

        # In a process of its own, since a log on a full disk ends Ray's thread that forwards workers' output.
        with ThreadPoolExecutor() as pool, project.started(RAY_ADDRESS=cluster.address) as process:
            pool.submit(fill)
            error, _ = process.communicate()
        assert process.returncode == 1
        assert "No space left on device" in error
        assert "Traceback" not in error

        (disk / "filler").unlink()
        project.run()
        assert project.table("sweep hiddenprobe")["state"].to_list() == ["finished"]
        assert_frame_equal(
            project.table("report"),
            unbroken.table("report").filter(method="hiddenprobe", seed=0),
            check_exact=True,
        )
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
