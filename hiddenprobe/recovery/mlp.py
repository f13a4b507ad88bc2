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
from hiddenprobe.recovery.solving import RecoveryError, as_tensor, matrix

# The injective activations. Each has its inverse, and the inverse's slope at a response.
INVERSES: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "tanh": (torch.atanh, lambda x: 1 / (1 - x.square())),
    "sigmoid": (torch.logit, lambda x: 1 / (x * (1 - x))),
    "leaky_relu": (lambda x: x.where(x > 0, 100 * x), lambda x: torch.where(x > 0, 1, 100)),
    "none": (lambda x: x, torch.ones_like),
}


class LayerReport(NamedTuple):
    """Of a layer's inputs on all probes, with a column of ones."""

    rank: int
    needed: int
    condition: float
    error: float  # how far rounding may have moved a weight, as a share of the largest


@dataclass(frozen=True)
class MlpRecovery:
    layers: list[tuple[Tensor, Tensor]]  # each (weight, bias), in PyTorch's axis order
    reports: list[LayerReport]


def activations_for(activation: str | Sequence[str], count: int) -> list[str]:
    names = [activation] * count if isinstance(activation, str) else list(activation)
    if len(names) != count:
        raise InputError(f"give one activation, or one for each of the {count} layers.")
    for name in set(names) - ACTIVATIONS.keys():
        raise InputError(unknown("activation", name, ACTIVATIONS))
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
    """A layer from each of the (N, width) `responses` to (N, d) `probes`, and a head from any `outputs`.

    Raises RecoveryError rather than give weights that may be off by more than `tolerance`, as a share of a
    layer's largest: by default 1e-6 from float64 responses and 1e-2 from others.
    """
    given = [*responses, *([] if outputs is None else [outputs])]
    if not given:
        raise InputError("give the responses of at least one layer.")
    names = activations_for(activation, len(responses)) + ["none"] * (outputs is not None)
    rounding = max(map(_rounding, given))
    tolerance = tolerance or (1e-6 if rounding < 1e-10 else 1e-2)
    inputs, observed = matrix(probes, "probes"), [matrix(each, "a layer's responses") for each in given]
    if any(len(each) != len(inputs) for each in observed):
        raise InputError(f"every layer's responses need a row for each of the {len(inputs)} probes.")
    if len(inputs) <= (widest := max(each.shape[1] for each in (inputs, *observed[:-1]))):
        raise RecoveryError(
            f"too few probes: a layer with {widest} inputs needs {widest + 1}, not {len(inputs)}."
        )

    layers, reports = [], []
    for number, (name, values) in enumerate(zip(names, observed, strict=True), 1):
        before, slope = (
            (values, torch.ones_like(values)) if pre_activations else _undone(name, values, number)
        )
        solution, report = _solve(inputs, before, rounding * values.abs() * slope, rounding, number)
        if not report.error <= tolerance:
            saturated = slope.max() > report.condition
            cause = (
                f"its {name} is saturated"
                if saturated
                else f"its inputs' condition number is {report.condition:.1e}"
            )
            raise RecoveryError(
                f"layer {number}: {cause}, so weights may be off by {report.error:.0e} of the largest. "
                + (
                    "Use smaller probes, or pre-activations."
                    if saturated
                    else "Use more probes, or larger ones."
                )
            )
        layers.append((solution[:-1].T, solution[-1]))
        reports.append(report)
        inputs = (
            ACTIVATIONS[name](values * (frequency if name == "sine" else 1)) if pre_activations else values
        )
    return MlpRecovery(layers, reports)


def _undone(name: str, values: Tensor, number: int) -> tuple[Tensor, Tensor]:
    if name not in INVERSES:
        raise RecoveryError(f"layer {number}: {name} is not injective. Give pre-activations instead.")
    before, slope = (function(values) for function in INVERSES[name])
    if not before.isfinite().all():
        cause = (
            f"some responses lie outside the range of {name}"
            if before.isnan().any()
            else f"its {name} is saturated"
        )
        raise RecoveryError(
            f"layer {number}: {cause}, and cannot be undone. Use smaller probes, or pre-activations."
        )
    return before, slope


def _solve(
    inputs: Tensor, targets: Tensor, noise: Tensor, rounding: float, number: int
) -> tuple[Tensor, LayerReport]:
    design = torch.cat([inputs, torch.ones_like(inputs[:, :1])], 1)
    left, singular, right = torch.linalg.svd(design, full_matrices=False)
    rank, needed = int((singular > singular[0] * rounding * math.sqrt(len(design))).sum()), design.shape[1]
    if rank < needed:
        raise RecoveryError(
            f"layer {number}: its inputs have rank {rank}, where {needed} is needed. Some of them are "
            "constant, or follow from the others, on these probes; more or larger probes may help."
        )
    solution = right.T @ (left.T @ targets / singular[:, None])
    noise = noise + rounding * design.abs() @ solution.abs()
    # Spare probes check the model itself, which the bare number would fit whatever it was.
    if (design @ solution - targets).norm() > 100 * math.sqrt(needed) * noise.norm():
        raise RecoveryError(
            f"layer {number}: no weights give these responses. Is the activation the right one?"
        )
    error = (
        (right.T / singular @ left.T).square() @ noise.square()
    ).sqrt().max() / solution.abs().max().clamp(min=1e-300)
    return solution, LayerReport(rank, needed, float(singular[0] / singular[-1]), float(error))


def _rounding(given: Array) -> float:
    """The relative precision of its type. Plain lists hold float64."""
    values = as_tensor(given, "a layer's responses")
    return torch.finfo(torch.result_type(values, 1.0) if hasattr(given, "dtype") else torch.float64).eps
