"""Try a user's own model on a few probes, so that what would fail in a fit fails before it."""

import torch
from torch import Tensor

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, RunError, describe_error, warning_about
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.families.module.config import ModuleConfig
from hiddenprobe.networks.families.module.observed_layers import describe
from hiddenprobe.networks.families.module.repeatability import repeatability_warnings
from hiddenprobe.networks.forward import trace

PROBE_COUNT = 5  # not one of the batch sizes that `observed_layers.describe` has tried


@exact_float32()
def rehearse(
    networks: NetworkBatch, config: ModuleConfig, capture: Capture, learns_probes: bool
) -> list[str]:
    """Return warnings. Raise InputError if the model cannot run probes, or pass gradients back to them."""
    architecture = networks.architectures[0]
    assert isinstance(architecture, ModuleArchitecture)
    lowest, highest = config.input_range or (-1, 1)
    draws = torch.rand(PROBE_COUNT, *architecture.input_shape, generator=torch.Generator().manual_seed(0))
    probes = lowest + (highest - lowest) * draws
    if architecture.vocabulary:
        probes = (draws * architecture.vocabulary).long()
    try:
        trace(networks, {"input": probes}, capture)
        warnings = model_warnings(networks, config, probes)
    except RunError as error:
        raise InputError(str(error)) from error
    if not learns_probes:
        return warnings
    if architecture.vocabulary:
        return [*warnings, f"{architecture.factory} takes integers, so its probes stay as they start."]
    return warnings + _gradient_warnings(networks, probes, capture, architecture.factory)


def model_warnings(networks: NetworkBatch, config: ModuleConfig, probes: Tensor) -> list[str]:
    """Return what the first network's trace leaves out, and why it may not be the checkpoint's own."""
    architecture = networks.architectures[0]
    assert isinstance(architecture, ModuleArchitecture)
    warnings = repeatability_warnings(architecture, networks.tensors(0), probes[:PROBE_COUNT])
    factory = architecture.factory
    if unobserved := describe(
        factory, architecture.arguments, architecture.input_shape, config.layers, 2, config.vocabulary
    ).unobserved:
        reason = f"layers of {factory} that are not observed, since they give no response to each probe"
        warnings.append(warning_about(reason, [name or "the model itself" for name in unobserved]))
    return warnings


@torch.enable_grad()
def _gradient_warnings(networks: NetworkBatch, probes: Tensor, capture: Capture, factory: str) -> list[str]:
    advice = "Mend it, or use a cached method, which needs no gradients."
    try:
        responses = trace(networks, {"input": probes.requires_grad_()}, capture)
        total = responses.output.sum() + responses.hidden.sum()
        if not total.requires_grad:
            return [f"No gradient reaches the probes through {factory}, so they stay as they start."]
        total.backward()
    except RuntimeError as error:
        cause = describe_error(error.__cause__ or error)
        raise InputError(
            f"factory: {factory} cannot pass gradients back to its probes ({cause}). {advice}"
        ) from error
    return []
