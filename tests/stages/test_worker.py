"""The splits that a worker keeps between tasks."""

from pathlib import Path

import pytest
import torch

from hiddenprobe.core.storage import Location
from stages.workers.resources import Request
from stages.workers.worker import SplitFiles, Worker


@pytest.fixture
def splits(unbroken):
    folder = Path(unbroken.paths()["pad"])
    return {
        split: SplitFiles(tuple(map(Location.of, sorted(folder.glob(f"{split}-*")))))
        for split in ("train", "val", "test")
    }


def worker_with(memory):
    return Worker(Request(torch.get_num_threads(), 0, 1, 1, memory, wait=False))


def load(worker, split):
    return worker.run(lambda worker: worker.load(split, 1 / 2))


def test_a_split_is_kept_while_there_is_room_and_dropped_when_another_needs_it(splits):
    roomy = worker_with(2**30)
    train, val, test = (load(roomy, split) for split in splits.values())
    assert load(roomy, splits["train"]) is train

    tight = worker_with(2 * train.nbytes)
    first = {name: load(tight, split) for name, split in splits.items()}
    assert val.nbytes + test.nbytes < train.nbytes
    assert load(tight, splits["val"]) is first["val"]
    assert load(tight, splits["train"]) is not first["train"]


def test_what_earlier_tasks_loaded_is_never_why_a_task_runs_out_of_memory(splits):
    worker, calls = worker_with(2**30), []
    val = load(worker, splits["val"])

    def greedy(worker):
        calls.append(worker.load(splits["train"], 1 / 2))
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        worker.run(greedy)
    assert len(calls) == 2
    assert calls[0] is calls[1]
    assert load(worker, splits["val"]) is not val
