"""Nonlinear least squares from many starts at once.

SciPy's solver takes one start at a time, and at these sizes its every step would be all overhead.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError, describe_error
from hiddenprobe.recovery.arguments import Array

EXACT_RESIDUAL = 1e-12  # a relative residual at which the search ends
STARTS_AT_ONCE = 8
MAX_STEPS = 300
MAX_PARAMETERS = 1024
PATIENCE, MIN_GAIN = 15, 0.02  # a start is given up when PATIENCE steps gain under this fraction


class RecoveryError(InputError):
    """An `InputError` for responses that do not determine the weights.

    Args:
        *args: The message, which names the cause, such as too few probes or a saturated activation.
    """


def as_tensor(array: Array, name: str) -> Tensor:
    try:
        return torch.as_tensor(array.detach().cpu() if isinstance(array, Tensor) else np.array(array))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a matrix of numbers ({describe_error(error)}).") from None


def as_matrix(array: Array, name: str) -> Tensor:
    """Return a finite, non-empty matrix as float64. An InputError calls it `name`."""
    values = as_tensor(array, name)
    if values.ndim != 2 or not values.numel() or not values.isfinite().all():
        raise InputError(
            f"{name} must be a matrix of finite numbers, not one of shape {tuple(values.shape)}."
        )
    return values.double()


def least_squares(
    function: Callable[..., Tensor],
    size: int,
    inputs: Sequence[Tensor],
    targets: Tensor,
    restarts: int,
    seed: int,
    init_std: float,
) -> tuple[Tensor, float]:
    """Return the `size` parameters that best give `targets`, and the relative residual.

    `function(parameters, *inputs)` is written for one probe; the first axis of `inputs` and `targets` counts
    probes. Starts are normal, with standard deviations around `init_std`.
    """
    if size > MAX_PARAMETERS or restarts < 1:
        raise InputError(
            f"a fit takes at least 1 start and at most {MAX_PARAMETERS:,} parameters, not {size:,}."
        )
    axes = (None, *[0] * len(inputs))
    batched_function, batched_jacobian = (
        torch.vmap(torch.vmap(single_probe, axes), (0, *[None] * len(inputs)))
        for single_probe in (function, torch.func.jacrev(function))
    )
    norm, generator = float(targets.norm()) or 1.0, torch.Generator().manual_seed(seed)

    def residuals(points: Tensor) -> Tensor:
        return (batched_function(points, *inputs) - targets).flatten(1) / norm

    def jacobians(points: Tensor) -> Tensor:
        return batched_jacobian(points, *inputs).flatten(1, -2) / norm

    best, best_residual = torch.zeros(size, dtype=torch.float64), math.inf
    for tried in range(0, restarts, STARTS_AT_ONCE):
        count = min(STARTS_AT_ONCE, restarts - tried)
        starts = torch.randn(count, size, dtype=torch.float64, generator=generator)
        starts *= init_std * torch.linspace(0.5, 1.2, len(starts), dtype=torch.float64)[:, None]
        point, residual = _levenberg_marquardt(residuals, jacobians, starts)
        if residual < best_residual:
            best, best_residual = point, residual
        if best_residual < EXACT_RESIDUAL:
            break
    return best, best_residual


def _levenberg_marquardt(
    residuals: Callable[[Tensor], Tensor], jacobians: Callable[[Tensor], Tensor], points: Tensor
) -> tuple[Tensor, float]:
    """Descend from every start, and return the best point and its residual.

    Each step tries three dampings on one Jacobian, since the Jacobian is what costs.
    """
    errors, identity = residuals(points), torch.eye(points.shape[1], dtype=points.dtype)
    losses = errors.square().sum(1)
    damping, earlier_losses, active = torch.full_like(losses, 1e-2), losses.clone(), torch.arange(len(points))
    for step in range(1, MAX_STEPS + 1):
        jacobian, rows = jacobians(points[active]), torch.arange(len(active))
        dampings = damping[active] * torch.tensor([[0.1], [1], [10]], dtype=points.dtype)
        factors = torch.linalg.cholesky_ex(jacobian.mT @ jacobian + dampings[..., None, None] * identity).L
        move = torch.cholesky_solve(jacobian.mT @ errors[active, :, None], factors)
        straight = points[active] - move[..., 0]
        straight_errors = residuals(straight.flatten(0, 1)).unflatten(0, dampings.shape)
        # What the linear model missed is the valley's bend. A second move undoes it (geodesic acceleration).
        missed = (straight_errors - errors[active])[..., None] + jacobian @ move
        bent = straight - torch.cholesky_solve(jacobian.mT @ missed, factors)[..., 0]
        candidates = torch.cat([straight, bent])
        bent_errors = residuals(bent.flatten(0, 1)).unflatten(0, dampings.shape)
        candidate_errors = torch.cat([straight_errors, bent_errors])
        lowest, choice = candidate_errors.square().sum(2).nan_to_num(math.inf).min(0)
        better = lowest < losses[active]
        for state, new in ((points, candidates), (errors, candidate_errors)):
            state[active[better]] = new[choice, rows][better]
        losses[active[better]] = lowest[better]
        best_dampings = dampings[choice % len(dampings), rows]
        damping[active] = torch.where(better, best_dampings, 100 * dampings[1]).clamp(1e-18, 1e12)
        if step % PATIENCE == 0:
            has_gained = losses < (1 - MIN_GAIN) * earlier_losses
            active, earlier_losses = active[has_gained[active]], losses.clone()
        if losses.min() < EXACT_RESIDUAL**2 or not len(active):
            break
    return points[losses.argmin()], float(losses.min().sqrt())
