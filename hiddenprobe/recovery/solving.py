"""Nonlinear least squares from many starts at once.

SciPy's solver takes one start at a time, and at these sizes its every step would be all overhead.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError, described
from hiddenprobe.recovery.arguments import Array

EXACT = 1e-12  # a relative residual at which the search ends
TOGETHER = 8  # starts
STEPS = 300
MAX_PARAMETERS = 1024
PATIENCE, LEAST_GAIN = 15, 0.02  # a start is given up when so many steps cut its loss by less


class RecoveryError(InputError):
    """These responses do not determine the weights."""


def as_tensor(given: Array, what: str) -> Tensor:
    try:
        return torch.as_tensor(given.detach().cpu() if isinstance(given, Tensor) else np.array(given))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a matrix of numbers ({described(error)}).") from None


def matrix(given: Array, what: str) -> Tensor:
    values = as_tensor(given, what)
    if values.ndim != 2 or not values.numel() or not values.isfinite().all():
        raise InputError(
            f"{what} must be a matrix of finite numbers, not one of shape {tuple(values.shape)}."
        )
    return values.double()


def least_squares(
    function: Callable[..., Tensor],
    size: int,
    inputs: Sequence[Tensor],
    targets: Tensor,
    restarts: int,
    seed: int,
    spread: float,
) -> tuple[Tensor, float]:
    """The `size` parameters that best give `targets`, and the residual as a share of the targets' norm.

    `function(parameters, *inputs)` is written for one probe, and the first axis of the others counts probes.
    Starts are normal, with deviations around `spread`.
    """
    if size > MAX_PARAMETERS or restarts < 1:
        raise InputError(
            f"a fit takes at least 1 start and at most {MAX_PARAMETERS:,} parameters, not {size:,}."
        )
    axes = (None, *[0] * len(inputs))
    values, slopes = (
        torch.vmap(torch.vmap(each, axes), (0, *[None] * len(inputs)))
        for each in (function, torch.func.jacrev(function))
    )
    norm, generator = float(targets.norm()) or 1.0, torch.Generator().manual_seed(seed)

    def residuals(points: Tensor) -> Tensor:
        return (values(points, *inputs) - targets).flatten(1) / norm

    def jacobians(points: Tensor) -> Tensor:
        return slopes(points, *inputs).flatten(1, -2) / norm

    best, least = torch.zeros(size, dtype=torch.float64), math.inf
    for done in range(0, restarts, TOGETHER):
        starts = torch.randn(min(TOGETHER, restarts - done), size, dtype=torch.float64, generator=generator)
        starts *= spread * torch.linspace(0.5, 1.2, len(starts), dtype=torch.float64)[:, None]
        point, residual = _descend(residuals, jacobians, starts)
        if residual < least:
            best, least = point, residual
        if least < EXACT:
            break
    return best, least


def _descend(
    residuals: Callable[[Tensor], Tensor], jacobians: Callable[[Tensor], Tensor], points: Tensor
) -> tuple[Tensor, float]:
    """Levenberg-Marquardt. Each step tries three dampings on one Jacobian, which is what costs."""
    errors, identity = residuals(points), torch.eye(points.shape[1], dtype=points.dtype)
    losses = errors.square().sum(1)
    damping, earlier, active = torch.full_like(losses, 1e-2), losses.clone(), torch.arange(len(points))
    for step in range(1, STEPS + 1):
        slopes, rows = jacobians(points[active]), torch.arange(len(active))
        tried = damping[active] * torch.tensor([[0.1], [1], [10]], dtype=points.dtype)
        factors = torch.linalg.cholesky_ex(slopes.mT @ slopes + tried[..., None, None] * identity).L
        move = torch.cholesky_solve(slopes.mT @ errors[active, :, None], factors)
        straight = points[active] - move[..., 0]
        reached = residuals(straight.flatten(0, 1)).unflatten(0, tried.shape)
        # What the linear model missed is the valley's bend. A second move undoes it (geodesic acceleration).
        missed = (reached - errors[active])[..., None] + slopes @ move
        bent = straight - torch.cholesky_solve(slopes.mT @ missed, factors)[..., 0]
        candidates = torch.cat([straight, bent])
        found = torch.cat([reached, residuals(bent.flatten(0, 1)).unflatten(0, tried.shape)])
        lowest, choice = found.square().sum(2).nan_to_num(math.inf).min(0)
        better = lowest < losses[active]
        for state, new in ((points, candidates), (errors, found)):
            state[active[better]] = new[choice, rows][better]
        losses[active[better]] = lowest[better]
        damping[active] = torch.where(better, tried[choice % len(tried), rows], 100 * tried[1]).clamp(
            1e-18, 1e12
        )
        if step % PATIENCE == 0:
            active, earlier = active[(losses < (1 - LEAST_GAIN) * earlier)[active]], losses.clone()
        if losses.min() < EXACT**2 or not len(active):
            break
    return points[losses.argmin()], float(losses.min().sqrt())
