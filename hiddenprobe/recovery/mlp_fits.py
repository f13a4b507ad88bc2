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
from hiddenprobe.networks.registry import layout_of
from hiddenprobe.recovery.arguments import Array, PositiveCount, Seed, checked
from hiddenprobe.recovery.mlp import activations_for
from hiddenprobe.recovery.solving import as_matrix, least_squares

Layers = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class MlpFit:
    """The MLP that `fit_mlp_outputs` found.

    Args:
        layers: Each layer's float64 (weight, bias), shaped as in `nn.Linear`, with the head last.
        residual: The error on the probes, as a fraction of the outputs' norm.
    """

    layers: Layers
    residual: float


def respond(
    mlp: MlpArchitecture, layers: Layers, probes: Tensor, pre_activations: bool = False
) -> tuple[list[Tensor], Tensor]:
    """Return each hidden layer's (N, width) responses, and the (N, C) outputs of a linear head."""
    if mlp.output_activation != "none":
        raise InputError(
            f"recovery needs a linear output, but the output_activation is {mlp.output_activation}."
        )
    weights = torch.cat([tensor.flatten() for pair in layers for tensor in pair]).numpy()
    networks = NetworkBatch.of([layout_of(mlp.model_dump_json())], [weights])
    traced = trace(networks, {"input": probes}, Capture(site="pre" if pre_activations else "post"))
    return list(traced.hidden[0, :, :, 0].T.split(list(mlp.widths), 1)), traced.output[0]


def _fit(
    inputs: Tensor, targets: Tensor, widths: Sequence[int], names: Sequence[str], restarts: int, seed: int
) -> MlpFit:
    shapes = [(fan_out, fan_in + 1) for fan_in, fan_out in pairwise([inputs.shape[1], *widths])]
    sizes = [rows * columns for rows, columns in shapes]

    def layers_of(parameters: Tensor) -> Layers:
        parts = (part.view(shape) for part, shape in zip(parameters.split(sizes), shapes, strict=True))
        return [(part[:, :-1], part[:, -1]) for part in parts]

    def run(parameters: Tensor, values: Tensor) -> Tensor:
        for (weight, bias), name in zip(layers_of(parameters), names, strict=True):
            values = ACTIVATIONS[name](weight @ values + bias)
        return values

    parameters, residual = least_squares(run, sum(sizes), [inputs], targets, restarts, seed, init_std=0.8)
    return MlpFit(layers_of(parameters), residual)


@checked
def fit_mlp_outputs(
    probes: Array,
    outputs: Array,
    widths: list[PositiveCount],
    activation: str | list[str] = "tanh",
    *,
    restarts: PositiveCount = 8,
    seed: Seed = 0,
) -> MlpFit:
    """Fit an MLP with a linear head to its outputs alone.

    Args:
        probes: The (N, d) inputs.
        outputs: The (N, C) outputs.
        widths: The width of each hidden layer. There may be up to 1,024 parameters in all.
        activation: The activation of every hidden layer, or one for each.
        restarts: The most random starts to try.
        seed: The seed of those starts.

    Returns:
        The best fit. A small residual shows that it agrees on the probes, not that it is the same function.
    """
    inputs, targets = as_matrix(probes, "probes"), as_matrix(outputs, "outputs")
    if len(inputs) != len(targets):
        raise InputError(f"the outputs need a row for each of the {len(inputs)} probes.")
    names = [*activations_for(activation, len(widths)), "none"]
    return _fit(inputs, targets, [*widths, targets.shape[1]], names, restarts, seed)


def fit_layers(probes: Tensor, responses: Sequence[Tensor], names: Sequence[str], seed: int) -> Layers:
    """Fit each neuron by itself, from the layer before it to its own responses."""
    layers = []
    for inputs, targets, name in zip([probes, *responses], responses, names, strict=False):
        neurons = [_fit(inputs, column, [1], [name], 16, seed).layers[0] for column in targets.split(1, 1)]
        weights, biases = zip(*neurons, strict=True)
        layers.append((torch.cat(weights), torch.cat(biases)))
    return layers
