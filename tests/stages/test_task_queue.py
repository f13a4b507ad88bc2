"""The pool's queue, and the loop in which a worker runs its tasks side by side."""

import pickle
import time
from functools import partial

import pytest
import torch

from hiddenprobe.core.storage import Location
from hiddenprobe.training import side_by_side
from stages.executors import train_worker
from stages.executors.causes import failure_of
from stages.executors.task_queue import QueuedTask, TaskQueue
from stages.executors.train_pool import TrainWorkerPool, run_name
from stages.executors.train_worker import run_side_by_side
from stages.workers.failures import Failure
from stages.workers.resources import Machine, Request, Resources
from stages.workers.worker import Worker

CPU, GIB = torch.device("cpu"), 2**30
REQUEST = Request(torch.get_num_threads(), 0, 1, 1, GIB, wait=False, side_by_side=3)


def queue_of(count, groups=1, **options):
    queue = TaskQueue(groups)
    queue.update([QueuedTask(number, b"", **options) for number in range(count)], [])
    return queue


def claim(queue, group="group", at_work=()):
    answer = queue.claim(group, at_work)
    return answer if isinstance(answer, str) else answer.number


def test_only_starts_without_progress_count():
    done = [0.0]
    queue = queue_of(1, progress=lambda: done[0])
    for _ in range(10):
        assert [claim(queue), claim(queue)] == [0, 0]
        done[0] += 0.05
    assert queue.update([], []) == ([0], {}, True)
    assert [claim(queue) for _ in range(4)] == [0, 0, 0, "wait"]
    failure = queue.update([], []).results[0]
    assert failure.is_external
    assert "died 3 times" in failure.message


def test_a_task_that_keeps_killing_its_worker_fails_and_the_next_goes_on():
    queue = queue_of(2)
    assert [claim(queue) for _ in range(4)] == [0, 0, 0, 1]
    running, results, _ = queue.update([], ["group"])
    assert running == []
    assert isinstance(results[0], Failure)
    assert claim(queue, "another group") == 1


def test_urgent_tasks_go_first_and_otherwise_the_order_is_kept():
    queue = TaskQueue()
    queue.update([QueuedTask(number, b"", urgent=number in (2, 3)) for number in range(5)], [])
    assert [claim(queue, group) for group in "abcdef"] == [2, 3, 0, 1, 4, "wait"]


def test_a_groups_own_fault_outranks_the_broken_connections_that_follow():
    queue, own_fault = queue_of(1), Failure("a bug in the readout")
    broken = failure_of(RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed by peer"), CPU)
    assert broken.is_external
    while claim(queue) == 0:
        for failure in (broken, own_fault, broken):
            queue.note_failure("group", 0, failure)
    assert queue.update([], []).results == {0: own_fault}


def test_the_first_gpu_to_start_leaves_the_others_their_share():
    queue = queue_of(6, groups=2)
    assert [claim(queue, "first", range(count)) for count in range(4)] == [0, 1, 2, "wait"]
    assert claim(queue, "second") == 3


def test_after_a_death_each_of_its_tasks_runs_alone_so_that_only_the_deadly_one_fails():
    queue = queue_of(4)
    assert [claim(queue, at_work=range(count)) for count in range(3)] == [0, 1, 2]
    assert [claim(queue), claim(queue, at_work=[0])] == [0, "wait"]
    queue.task_done("group", 0, "fine")
    assert [claim(queue) for _ in range(3)] == [1, 1, 2]
    assert claim(queue, at_work=[2]) == "wait"
    results = queue.update([], []).results
    assert (results[0], type(results[1]), 2 in results) == ("fine", Failure, False)


def replaying_fit(worker, lacks_memory_in_company=False):
    """Stands for a fit on the fast path. Returns the most fits that it saw running."""
    side_by_side.reserve(GIB)
    most = 0
    for _ in range(60):
        with side_by_side.others_may_run():
            time.sleep(0.01)
        most = max(most, sum(slot.is_busy for slot in side_by_side._thread.fits.slots))
        if lacks_memory_in_company and most > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
    return most


def plain_fit(worker):
    time.sleep(0.25)
    return int(side_by_side.has_company()) + 1


def results_of(*tasks):
    queue = TaskQueue()
    queue.update([QueuedTask(number, pickle.dumps(task)) for number, task in enumerate(tasks)], [])
    run_side_by_side(Worker(REQUEST), lambda method, *rest: getattr(queue, method)("group", *rest), 0)
    results = queue.update([], []).results
    return [results[number] for number in range(len(tasks))]


def test_a_worker_adds_fits_up_to_its_limit_and_its_memory(monkeypatch):
    assert max(results_of(*[replaying_fit] * 5)) == 3
    monkeypatch.setattr(side_by_side.SideBySide, "_available_bytes", lambda fits: 2.5 * GIB)
    assert max(results_of(*[replaying_fit] * 3)) == 2


def test_fits_on_the_plain_path_run_one_by_one():
    assert results_of(plain_fit, plain_fit) == [1, 1]


def test_a_fit_that_lacks_memory_beside_others_runs_again_alone():
    assert results_of(replaying_fit, partial(replaying_fit, lacks_memory_in_company=True))[1] == 1


def crashing_fit(worker):
    if not worker.gpu_fault:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return worker.gpu_fault


def test_after_a_crash_of_the_gpu_the_restarted_worker_keeps_to_the_plain_path(monkeypatch):
    monkeypatch.setattr(train_worker, "has_broken_gpu", lambda device: True)
    queue = TaskQueue()
    queue.update([QueuedTask(0, pickle.dumps(crashing_fit))], [])

    def call_queue(method, *arguments):
        return getattr(queue, method)("group", *arguments)

    with pytest.raises(RuntimeError, match="illegal memory access"):
        run_side_by_side(Worker(REQUEST), call_queue, 0)
    worker = Worker(REQUEST)
    run_side_by_side(worker, call_queue, 0)
    assert "illegal memory access" in queue.update([], []).results[0]
    worker.device = torch.device("cuda")
    assert not worker.uses_fast_path


def test_only_a_single_gpu_worker_on_the_fast_path_runs_fits_side_by_side():
    def limit(gpus=2, **settings):
        return Resources(**settings).request("train", [Machine(8, gpus, GIB)]).side_by_side

    assert [limit(), limit(train={"side_by_side": 4})] == [1, 4]
    assert [limit(gpus=0), limit(fast_path=False), limit(train={"workers": 2})] == [1, 1, 1]


def test_a_train_run_is_named_for_its_jobs():
    name = run_name(["sweep my.module:Readout"] * 9 + [f"train probegen seed {seed}" for seed in range(5)])
    assert name.startswith("sweep-my-module-Readout_train-probegen-seed-0_")
    assert "_and-2-more_" in name


@pytest.mark.slow
def test_a_train_worker_runs_fits_side_by_side_and_reports_their_metrics(cluster, tmp_path):
    def fit(name, worker):
        import ray.train

        def noting(metrics, report=ray.train.report):
            report(metrics)
            (tmp_path / f"reported {metrics['fit']}").touch()

        if name == "first":
            ray.train.report = noting
        worker.report_metrics({"fit": name, "val_mse": 0.5})
        side_by_side.reserve(GIB)
        while len(list(tmp_path.glob("reported *"))) < 2:
            with side_by_side.others_may_run():
                time.sleep(0.05)
        return ray.train.get_context().get_experiment_name()

    pool = TrainWorkerPool(
        Request(1, 0, 1, 1, GIB, wait=False, side_by_side=3), Location.of(tmp_path / "scratch")
    )
    futures = [pool.submit(f"train {name}", partial(fit, name), None, False) for name in ("first", "second")]
    try:
        while not all(future.done() for future in futures):
            pool.wait(lambda: None)
    finally:
        pool.close()
    assert all(future.result().startswith("train-first_train-second_") for future in futures)
