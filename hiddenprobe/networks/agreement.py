"""Check the fast path against the plain one, on the card and the networks that it is about to be used for."""

import logging
from contextlib import nullcontext
from functools import cache

import torch
from torch import Tensor

from hiddenprobe.core.devices import convolution_precision
from hiddenprobe.core.errors import describe_error
from hiddenprobe.kernels.grid_stats import FRACTIONS, STATISTICS
from hiddenprobe.networks.architecture_table import NeedsPlainPath
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import Routes
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.resident import ResidentBatch
from hiddenprobe.networks.trace import Trace

logger = logging.getLogger(__name__)
# The relative errors allowed in responses and in the probes' gradient, where a rounding can flip a ReLU.
# On an H200 float32 gave 2e-7 and 4e-7, and TF32 1e-3 and 1e-2.
FLOAT32_TOLERANCES, TF32_TOLERANCES = (1e-4, 2e-2), (3e-2, 0.3)
FRACTION_TOLERANCE = 0.02


class Disagreement(Exception):
    """The fast path gave other numbers than the plain one."""


def check_close(name: str, fast: Tensor, plain: Tensor, tolerance: float) -> None:
    """Raise Disagreement unless the two differ by at most `tolerance` of the plain one's norm."""
    fast, plain = fast.detach().double(), plain.detach().double()
    difference, size = float((fast - plain).norm()), float(plain.norm())
    if not difference <= tolerance * size + 1e-12:
        raise Disagreement(f"its {name} is off by {difference / max(size, 1e-12):.2g} of the plain path's")


def check_resident_trace(
    fast: ResidentBatch, plain: NetworkBatch, routes: Routes, capture: Capture, for_training: bool
) -> None:
    """Raise Disagreement unless the two batches give one trace. The caller must hold float32 exact.

    `for_training` also compares the probes' gradient, and all of it once more in TF32.
    """
    probes = {name: route.detach().requires_grad_(for_training) for name, route in routes.items()}
    with torch.set_grad_enabled(for_training):
        traced = trace(plain, probes, capture)
        units = traced.hidden.shape[1]
        # Each network counts alike, however large its responses are.
        scales = _numbers(traced, units).detach().double().norm(dim=1, keepdim=True).clamp(min=1e-12)
        direction = torch.arange(_numbers(traced, units).shape[1], device=scales.device).sin()

        def measure(result: Trace) -> list[Tensor]:
            responses = _numbers(result, units) / scales
            if not for_training:
                return [responses]
            grads = torch.autograd.grad((responses * direction).sum(), list(probes.values()))
            return [responses, torch.cat([grad.flatten() for grad in grads])]

        expected = measure(traced)
        for in_tf32 in (False, True) if for_training else (False,):
            with convolution_precision("tf32") if in_tf32 else nullcontext():
                result = trace(fast, probes, capture)
                measured = measure(result)
            _check_fractions(result, traced, units)
            tolerances = TF32_TOLERANCES if in_tf32 else FLOAT32_TOLERANCES
            precision = " in TF32" if in_tf32 else ""
            check_close(f"trace{precision}", measured[0], expected[0], tolerances[0])
            if for_training:
                check_close(f"probes' gradient{precision}", measured[1], expected[1], tolerances[1])


def _numbers(result: Trace, units: int) -> Tensor:
    """Return (B, numbers): all but the fractions."""
    hidden = result.hidden[:, :units][..., ~_is_fraction(result)]
    return torch.cat([result.output.flatten(1), hidden.flatten(1)], 1)


def _is_fraction(result: Trace) -> Tensor:
    """Return (F,): whether a number is the fraction of a map that passes a threshold."""
    position = torch.arange(result.hidden.shape[3], device=result.hidden.device)
    return (position % STATISTICS >= STATISTICS - FRACTIONS) & (result.capture.reduce == "cells")


def _check_fractions(fast: Trace, plain: Trace, units: int) -> None:
    """Rounding can take a pixel across a threshold, so one fraction may jump. Their mean error cannot."""
    ours, theirs = (result.hidden[:, :units][..., _is_fraction(result)].detach() for result in (fast, plain))
    if ours.numel() and not (error := float((ours - theirs).abs().mean())) <= FRACTION_TOLERANCE:
        raise Disagreement(f"its fractions of a map are off by {error:.2g} on average")


def fall_back(error: Exception) -> str:
    """Return the sentence that says why the plain path runs. Each is logged once in a process."""
    reason = str(error) if isinstance(error, NeedsPlainPath | Disagreement) else describe_error(error)
    return _warn_once(f"The GPU's fast path is not used: {reason.rstrip('.')}. The plain path runs instead.")


@cache
def _warn_once(message: str) -> str:
    logger.warning(message)
    return message
