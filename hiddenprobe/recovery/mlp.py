"""An MLP's weights from its hidden responses (the paper's Algorithm 1).

Undoing a layer's activation leaves equations that are linear in its weights, given the layer before.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.networks.activations import ACTIVATIONS
from hiddenprobe.recovery.arguments import Array, checked
from hiddenprobe.recovery.solving import RecoveryError, as_matrix, as_tensor

# The injective activations. Each has its inverse, and the inverse's slope at a response.
INVERSES: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "tanh": (torch.atanh, lambda x: 1 / (1 - x.square())),
    "sigmoid": (torch.logit, lambda x: 1 / (x * (1 - x))),
    "leaky_relu": (lambda x: x.where(x > 0, 100 * x), lambda x: torch.where(x > 0, 1, 100)),
    "none": (lambda x: x, torch.ones_like),
}


class LayerReport(NamedTuple):
    """How well the probes determine one layer. It describes the layer's inputs, with a column of ones.

    Args:
        rank: The numerical rank of those inputs.
        needed: The rank that determines the weights: the number of inputs, plus one.
        condition: Their condition number.
        error: How far rounding may have moved a weight, as a fraction of the layer's largest.
    """

    rank: int
    needed: int
    condition: float
    error: float


@dataclass(frozen=True)
class MlpRecovery:
    """The weights that `recover_mlp` found.

    Args:
        layers: Each layer's float64 (weight, bias), shaped as in `nn.Linear`.
        reports: How well each layer is determined.
    """

    layers: list[tuple[Tensor, Tensor]]
    reports: list[LayerReport]


def activations_for(activation: str | Sequence[str], count: int) -> list[str]:
    """Return `count` activation names, given one for all layers or one for each."""
    names = [activation] * count if isinstance(activation, str) else list(activation)
    if len(names) != count:
        raise InputError(f"give one activation, or one for each of the {count} layers.")
    if unknown_names := [name for name in names if name not in ACTIVATIONS]:
        raise InputError(unknown("activation", unknown_names[0], ACTIVATIONS))
    return names


@checked
def recover_mlp(
    probes: Array,
    responses: list[Array],
    activation: str | list[str] = "tanh",
    *,
    outputs: Array | None = None,
    pre_activations: bool = False,
    frequency: float = 1.0,
    tolerance: float | None = None,
) -> MlpRecovery:
    """Recover an MLP's weights from its hidden responses, layer by layer (the paper's Algorithm 1).

    Args:
        probes: The (N, d) inputs. N must exceed the number of inputs of every layer.
        responses: Each hidden layer's (N, width) responses.
        activation: The activation of every hidden layer, or one for each.
        outputs: The (N, C) outputs, to also recover a linear head.
        pre_activations: Whether `responses` were taken before the activation. An activation that cannot be
            inverted, such as ReLU or sine, needs that.
        frequency: A sine layer computes sin(frequency (W x + b)).
        tolerance: How far rounding may move a weight, as a fraction of its layer's largest. The default is
            1e-6 for float64 responses, and 1e-2 for others.

    Returns:
        The weights, and a report on each layer.

    Raises:
        RecoveryError: If the responses do not determine the weights to within `tolerance`.
        InputError: If an argument has the wrong type or shape.
    """
    recorded = responses if outputs is None else [*responses, outputs]
    if not recorded:
        raise InputError("give the responses of at least one layer.")
    names = activations_for(activation, len(responses))
    if outputs is not None:
        names.append("none")
    rounding = max(map(_machine_epsilon, recorded))
    tolerance = tolerance or (1e-6 if rounding < 1e-10 else 1e-2)
    inputs = as_matrix(probes, "probes")
    observed = [as_matrix(array, "a layer's responses") for array in recorded]
    if any(len(array) != len(inputs) for array in observed):
        raise InputError(f"every layer's responses need a row for each of the {len(inputs)} probes.")
    if len(inputs) <= (widest := max(array.shape[1] for array in (inputs, *observed[:-1]))):
        raise RecoveryError(
            f"too few probes: a layer with {widest} inputs needs {widest + 1}, not {len(inputs)}."
        )

    layers, reports = [], []
    for layer_number, (name, values) in enumerate(zip(names, observed, strict=True), 1):
        if pre_activations:
            pre, slope = values, torch.ones_like(values)
        else:
            pre, slope = _invert_activation(name, values, layer_number)
        solution, report = _solve_layer(inputs, pre, rounding * values.abs() * slope, rounding, layer_number)
        if not report.error <= tolerance:
            if slope.max() > report.condition:
                cause, advice = f"its {name} is saturated", "Use smaller probes, or pre-activations."
            else:
                cause = f"its inputs' condition number is {report.condition:.1e}"
                advice = "Use more probes, or larger ones."
            raise RecoveryError(
                f"layer {layer_number}: {cause}, so weights may be off by {report.error:.0e} of the largest. "
                + advice
            )
        layers.append((solution[:-1].T, solution[-1]))
        reports.append(report)
        gain = frequency if name == "sine" else 1
        inputs = ACTIVATIONS[name](values * gain) if pre_activations else values
    return MlpRecovery(layers, reports)


def _invert_activation(name: str, values: Tensor, layer_number: int) -> tuple[Tensor, Tensor]:
    """Return the pre-activations, and the slope of the inverse, by which it amplifies rounding."""
    if name not in INVERSES:
        raise RecoveryError(f"layer {layer_number}: {name} is not injective. Give pre-activations instead.")
    pre, slope = (function(values) for function in INVERSES[name])
    if not pre.isfinite().all():
        cause = (
            f"some responses lie outside the range of {name}"
            if pre.isnan().any()
            else f"its {name} is saturated"
        )
        raise RecoveryError(
            f"layer {layer_number}: {cause}, and cannot be undone. Use smaller probes, or pre-activations."
        )
    return pre, slope


def _solve_layer(
    inputs: Tensor, targets: Tensor, noise: Tensor, rounding: float, layer_number: int
) -> tuple[Tensor, LayerReport]:
    """Solve for the (inputs + 1, width) weights, bias last. `noise` is the targets' rounding error."""
    design = torch.cat([inputs, torch.ones_like(inputs[:, :1])], 1)
    left, singular, right = torch.linalg.svd(design, full_matrices=False)
    rank, needed = int((singular > singular[0] * rounding * math.sqrt(len(design))).sum()), design.shape[1]
    if rank < needed:
        raise RecoveryError(
            f"layer {layer_number}: its inputs have rank {rank}, where {needed} is needed. Some of them are "
            "constant, or follow from the others, on these probes; more or larger probes may help."
        )
    solution = right.T @ (left.T @ targets / singular[:, None])
    noise = noise + rounding * design.abs() @ solution.abs()
    # Spare probes check the model itself, since the minimum number would fit any responses.
    if (design @ solution - targets).norm() > 100 * math.sqrt(needed) * noise.norm():
        raise RecoveryError(
            f"layer {layer_number}: no weights give these responses. Is the activation the right one?"
        )
    pseudo_inverse = right.T / singular @ left.T
    error = (pseudo_inverse.square() @ noise.square()).sqrt().max() / solution.abs().max().clamp(min=1e-300)
    return solution, LayerReport(rank, needed, float(singular[0] / singular[-1]), float(error))


def _machine_epsilon(array: Array) -> float:
    """Return the relative precision of the array's type. Plain lists hold float64."""
    values = as_tensor(array, "a layer's responses")
    return torch.finfo(torch.result_type(values, 1.0) if hasattr(array, "dtype") else torch.float64).eps
