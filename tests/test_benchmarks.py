"""Both sides of each benchmark compute the same thing. Nothing is timed here."""

import pytest
import torch

from benchmarks import gpu
from benchmarks.steps import CASES, PairedSteps
from hiddenprobe.kernels import chunking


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
