"""MLPs by regression: on the outputs alone, or layer by layer where an activation cannot be undone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.activations import ACTIVATIONS
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.layout import layout_of
from hiddenprobe.recovery.arguments import Array, Count, Seed, checked
from hiddenprobe.recovery.mlp import activations_for
from hiddenprobe.recovery.solving import least_squares, matrix

Layers = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class MlpFit:
    layers: Layers
    residual: float  # on the probes, as a share of the targets' norm


def respond(
    mlp: MlpArchitecture, layers: Layers, probes: Tensor, before: bool = False
) -> tuple[list[Tensor], Tensor]:
    """Each hidden layer's (N, width) responses, after or `before` its activation, and the outputs."""
    weights = torch.cat([each.flatten() for pair in layers for each in pair]).numpy()
    networks = NetworkBatch.of([layout_of(mlp.model_dump_json())], [weights])
    found = trace(networks, {"input": probes}, Capture(site="pre" if before else "post"))
    return list(found.hidden[0, :, :, 0].T.split(list(mlp.widths), 1)), found.output[0]


def _fit(
    inputs: Tensor, targets: Tensor, widths: Sequence[int], names: Sequence[str], restarts: int, seed: int
) -> MlpFit:
    shapes = [(after, before + 1) for before, after in pairwise([inputs.shape[1], *widths])]
    sizes = [rows * columns for rows, columns in shapes]

    def layers_of(parameters: Tensor) -> Layers:
        parts = (part.view(shape) for part, shape in zip(parameters.split(sizes), shapes, strict=True))
        return [(part[:, :-1], part[:, -1]) for part in parts]

    def run(parameters: Tensor, values: Tensor) -> Tensor:
        for (weight, bias), name in zip(layers_of(parameters), names, strict=True):
            values = ACTIVATIONS[name](weight @ values + bias)
        return values

    parameters, residual = least_squares(run, sum(sizes), [inputs], targets, restarts, seed, spread=0.8)
    return MlpFit(layers_of(parameters), residual)


@checked
def fit_mlp_outputs(
    probes: Array,
    outputs: Array,
    widths: list[Count],
    activation: str | list[str] = "tanh",
    *,
    restarts: Count = 8,
    seed: Seed = 0,
) -> MlpFit:
    """Fit hidden layers of these `widths` and an affine head to the outputs alone.

    A small residual shows that it agrees on the probes, and not that it is the same function.
    """
    inputs, targets = matrix(probes, "probes"), matrix(outputs, "outputs")
    if len(inputs) != len(targets):
        raise InputError(f"the outputs need a row for each of the {len(inputs)} probes.")
    names = [*activations_for(activation, len(widths)), "none"]
    return _fit(inputs, targets, [*widths, targets.shape[1]], names, restarts, seed)


def fit_layers(probes: Tensor, responses: Sequence[Tensor], names: Sequence[str], seed: int) -> Layers:
    """Fit each neuron by itself, from the layer before it to its own responses."""
    layers = []
    for inputs, targets, name in zip([probes, *responses], responses, names, strict=False):
        neurons = [_fit(inputs, column, [1], [name], 16, seed).layers[0] for column in targets.split(1, 1)]
        layers.append(
            (torch.cat([weight for weight, _ in neurons]), torch.cat([bias for _, bias in neurons]))
        )
    return layers
