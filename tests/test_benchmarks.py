"""Both sides of each benchmark compute the same thing. Nothing is timed here."""

import pytest
import torch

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
