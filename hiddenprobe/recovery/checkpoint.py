"""Treat a known MLP as hidden: recover it from its trace alone, and then measure how close that came."""

from itertools import product
from typing import NamedTuple

import torch

from hiddenprobe.io.batches import batch_of
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.recovery import LayerReport, RecoveryError, fit_mlp_outputs, recover_mlp
from hiddenprobe.recovery.mlp import INVERSES
from hiddenprobe.recovery.mlp_fits import Layers, respond

DOUBLINGS = 5  # of the probes, when the theorem's number does not do
COMPARED_UP_TO = 256  # parameters, beyond which a fit to the outputs takes minutes


class RecoveredCheckpoint(NamedTuple):
    probe_count: int
    used_pre_activations: bool
    layers: list[tuple[LayerReport, float]]  # each with the largest error in one of its weights
    error: float  # the mean squared error on [-3, 3]
    error_from_outputs: float | None  # that of a fit to the outputs alone, if the network is small


def recover_checkpoint(network: LoadedNetwork, probe_count: int | None, seed: int) -> RecoveredCheckpoint:
    """Try ever more probes in [-1, 1], unless their count is given. Raise RecoveryError if none do."""
    mlp, tensors = network.architecture, batch_of([network]).to(torch.float64).tensors(0)
    assert isinstance(mlp, MlpArchitecture)
    true_layers = list(zip(tensors[::2], tensors[1::2], strict=True))
    activations: list[str] = [layer.activation for layer in mlp.layers]
    fewest_probes, generator = max(*mlp.input_shape, *mlp.widths) + 1, torch.Generator().manual_seed(seed)
    counts = [probe_count] if probe_count else [fewest_probes * 2**doubling for doubling in range(DOUBLINGS)]
    sites = [False, True] if set(activations) <= INVERSES.keys() else [True]
    for pre_activations, count in product(sites, counts):
        probes = 2 * torch.rand(count, *mlp.input_shape, dtype=torch.float64, generator=generator) - 1
        responses, outputs = respond(mlp, true_layers, probes, pre_activations)
        outputs = outputs - mlp.output_shift
        try:
            recovery = recover_mlp(
                probes,
                responses,
                activations,
                outputs=outputs,
                pre_activations=pre_activations,
                frequency=mlp.frequency,
            )
            break
        except RecoveryError as error:
            reason = error
    else:
        raise RecoveryError(f"not recovered with {counts[-1]:,} probes: {reason}")

    weight_errors = [
        max(float((found - true).abs().max()) for found, true in zip(*layers, strict=True))
        for layers in zip(recovery.layers, true_layers, strict=True)
    ]
    test_inputs = 6 * torch.rand(512, *mlp.input_shape, dtype=torch.float64, generator=generator) - 3
    true_outputs = respond(mlp, true_layers, test_inputs)[1]

    def error_of(architecture: MlpArchitecture, layers: Layers) -> float:
        return float((respond(architecture, layers, test_inputs)[1] - true_outputs).square().mean())

    error_from_outputs = None
    if mlp.size <= COMPARED_UP_TO:
        fitted = fit_mlp_outputs(probes, outputs, list(mlp.widths), activations, seed=seed).layers
        error_from_outputs = error_of(mlp.model_copy(update={"frequency": 1.0}), fitted)
    reports = list(zip(recovery.reports, weight_errors, strict=True))
    return RecoveredCheckpoint(
        count, pre_activations, reports, error_of(mlp, recovery.layers), error_from_outputs
    )
