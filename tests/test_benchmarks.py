"""Both sides of each benchmark compute the same thing. Nothing is timed here."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks import gpu, small_zoos
from benchmarks.steps import CASES, PairedSteps
from hiddenprobe.kernels import chunking
from hiddenprobe.training.data import SplitDataset
from tests.support.zoos import alike, batch_of


@pytest.mark.parametrize("name", CASES)
def test_our_step_and_the_published_way_give_the_same_numbers(name, monkeypatch):
    monkeypatch.setattr(chunking, "CACHE_NUMBERS", 1)  # as large batches are
    steps = PairedSteps(CASES[name], torch.device("cpu"), networks=3, probes=4)
    steps.check()
    steps.their_tensors[0].data += 0.5
    with pytest.raises(AssertionError, match="differ"):
        steps.check()


def test_the_gpu_benchmark_times_every_way_of_a_case():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    row = gpu.measure("inr-probegen", device, 0, networks=4, batch_size=2, probes=4)
    assert row["ratio"] == row["published_ms"] / row["fast_ms"]
    assert row["fits"] == gpu.FITS
    assert len(gpu.show("inr-probegen", row).split()) == 10


def test_a_small_zoo_is_drawn_by_whole_groups():
    modules, groups = alike("mlp", ["relu"], 60), np.arange(60) // 3
    networks = batch_of(modules)
    pool = SplitDataset(pa.table({"label": np.arange(60.0), "group": groups}), networks.take)
    train, val = map(pool.subset, small_zoos.draw(pool, 30, 0))
    assert (len(train), len(val)) == (24, 6)
    assert not set(train.rows["group"]) & set(val.rows["group"])
    assert torch.equal(val.take(np.arange(6)).values, networks.take(val.labels.astype(int)).values)
