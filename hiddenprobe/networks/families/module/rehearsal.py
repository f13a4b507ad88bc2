"""Try a user's own model on a few probes, so that what would fail in a fit fails before it."""

import torch

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, RunError, describe_error
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.forward import trace

PROBE_COUNT = 5  # not one of the batch sizes that `module_tracing.describe` has tried


@torch.enable_grad()
@exact_float32()
def rehearse(networks: NetworkBatch, capture: Capture, learns_probes: bool) -> list[str]:
    """Return warnings. Raise InputError if the model cannot run probes, or pass gradients back to them."""
    architecture = networks.architectures[0]
    assert isinstance(architecture, ModuleArchitecture)
    probes = (
        torch.rand(PROBE_COUNT, *architecture.input_shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    )
    advice = "Mend it, or use a cached method, which needs no gradients."
    try:
        trace(networks, {"input": probes}, capture)
    except RunError as error:
        raise InputError(str(error)) from error
    if not learns_probes:
        return []
    try:
        responses = trace(networks, {"input": probes.requires_grad_()}, capture)
        total = responses.output.sum() + responses.hidden.sum()
        if not total.requires_grad:
            return [
                f"No gradient reaches the probes through {architecture.factory}, so they stay as they start."
            ]
        total.backward()
    except RuntimeError as error:
        cause = describe_error(error.__cause__ or error)
        raise InputError(
            f"factory: {architecture.factory} cannot pass gradients back to its probes ({cause}). {advice}"
        ) from error
    return []
