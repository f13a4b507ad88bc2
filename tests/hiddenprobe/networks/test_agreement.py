"""The fast path's check of a trace, on statistics that are steps."""

from dataclasses import replace

import pytest
import torch

from hiddenprobe.kernels.grid_stats import STATISTICS
from hiddenprobe.networks import agreement
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from tests.support.zoos import alike, batch_of


def check_with(monkeypatch, change):
    """Check a fast path whose trace is the plain one, after `change` to its hidden responses."""
    plain, fast = batch_of(alike("cnn", ["relu"], 3)).to(torch.float32), object()
    routes = {"input": torch.randn(4, *plain.architectures[0].input_shape)}

    def traced(batch, routes, capture):
        result = trace(plain, routes, capture)
        hidden = result.hidden.clone()
        if batch is fast:
            change(hidden)
        return replace(result, hidden=hidden)

    monkeypatch.setattr(agreement, "trace", traced)
    agreement.check_resident_trace(fast, plain, routes, Capture(reduce="cells"), for_training=False)


def test_a_pixel_that_rounding_takes_across_a_threshold_passes_but_wrong_statistics_do_not(monkeypatch):
    check_with(monkeypatch, lambda hidden: hidden[0, 0, 0, STATISTICS - 1].add_(0.25))
    with pytest.raises(agreement.Disagreement, match="fractions"):
        check_with(monkeypatch, lambda hidden: hidden[..., STATISTICS - 1].add_(0.25))
    with pytest.raises(agreement.Disagreement, match="trace is off"):
        check_with(monkeypatch, lambda hidden: hidden[0, 0, 0, 0].add_(0.25))
