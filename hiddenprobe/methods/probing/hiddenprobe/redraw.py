"""What an MLP does away from its probes, worked out from its hidden responses alone.

A layer's pre-activations are an affine function of the layer before, so least squares over the probes finds
that function, and carries it to any other point. This is exact once there are more probes than neurons in
a layer, and it does not change when a neuron is moved, rescaled or flipped.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.methods.probing.hiddenprobe.inputs import ExtendedTrace
from hiddenprobe.networks.activations import ACTIVATIONS, OUTPUT_ACTIVATIONS
from hiddenprobe.networks.architecture_table import map_architectures
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.fixed import grid_bank
from hiddenprobe.zoo.info import ZooInfo

RIDGE = 1e-6  # of a neuron's own energy: about what rounding responses to half precision adds to it
MIN_NORM = 1e-3  # a neuron that answers the probes more faintly is not scaled up to the others
MARGIN = 1e-6  # how near to the end of an activation's range an output can still be inverted
SELU_SCALE, SELU_FLOOR = 1.0507009873554805, 1.7580993408473766
CPU_NUMBERS, GPU_NUMBERS = 2**21, 2**27  # of one layer's values, over the networks that are drawn at once


class Redrawer(nn.Module):
    """Maps a trace to (B, C, side, ...): the networks' outputs on an even grid over their inputs' range."""

    points: Tensor

    def __init__(self, side: int, zoo: ZooInfo) -> None:
        super().__init__()
        self.side, self.axes = side, zoo.architecture.input_shape[0]
        (grid,) = grid_bank(zoo.architecture, side**self.axes, zoo.config.input_range).values()
        self.register_buffer("points", torch.from_numpy(grid), persistent=False)

    def forward(self, trace: Trace) -> Tensor:
        if isinstance(trace, ExtendedTrace) and trace.picture is not None:
            return trace.picture
        return redraw(trace, self.points).unflatten(2, [self.side] * self.axes)


@torch.no_grad()
def redraw(trace: Trace, points: Tensor) -> Tensor:
    """Return the (B, C, P) outputs at (P, inputs) points. The trace holds every layer's pre-activations."""
    draw = partial(_redraw_group, probes=trace.probes["input"], points=points)
    hidden = trace.hidden[..., 0].to(points.dtype)
    with torch.autocast("cuda" if points.is_cuda else "cpu", enabled=False):
        return map_architectures(trace.architectures, draw, hidden, trace.output)


def _redraw_group(
    mlp: MlpArchitecture, hidden: Tensor, output: Tensor, probes: Tensor, points: Tensor
) -> Tensor:
    (pictures,) = in_chunks(
        lambda hidden, output: [_redraw_chunk(mlp, hidden, output, probes, points)],
        max(mlp.widths) * len(points),
        hidden,
        output,
        limit=GPU_NUMBERS if points.is_cuda else CPU_NUMBERS,
    )
    return pictures


def _redraw_chunk(
    mlp: MlpArchitecture, hidden: Tensor, output: Tensor, probes: Tensor, points: Tensor
) -> Tensor:
    # The probes go along with the points, so that each fit undoes the errors of the one before it.
    values = torch.cat([probes, points]).T.expand(len(hidden), -1, -1)
    for layer, pre in zip(mlp.layers, hidden[:, : sum(mlp.widths)].split(mlp.widths, 1), strict=True):
        gain = mlp.frequency if layer.activation == "sine" else 1
        values = ACTIVATIONS[layer.activation](_extend(values, gain * pre))
    if mlp.output_activation == "none":
        return _extend(values, output.mT)[:, :, len(probes) :]
    return _extend_activated(mlp.output_activation, values, output - mlp.output_shift) + mlp.output_shift


def _extend_activated(activation: str, inputs: Tensor, output: Tensor) -> Tensor:
    """Return (B, C, P) outputs of a head that ends in `activation`, given its (B, N, C) `output`."""
    probe_count, output = output.shape[1], output.double()
    inverted = _invert(activation, output)
    if inverted is None:  # an affine fit to the outputs themselves, which is only approximate
        return _extend(inputs, output.mT)[:, :, probe_count:]
    logits, is_inverted = inverted
    # Each output has a fit of its own, since it saturates at other probes.
    fits = [
        _extend(inputs, known[:, None], usable[:, None])
        for known, usable in zip(logits.unbind(2), is_inverted.unbind(2), strict=True)
    ]
    return OUTPUT_ACTIVATIONS[activation](torch.cat(fits, 1)[:, :, probe_count:].mT).mT


def _invert(activation: str, output: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return logits that give `output`, and where they are more than a bound. None if there is no inverse."""
    everywhere = torch.ones_like(output, dtype=torch.bool)
    if activation == "tanh":
        return output.clamp(MARGIN - 1, 1 - MARGIN).atanh(), output.abs() < 1 - MARGIN
    if activation == "sigmoid":
        return output.logit(MARGIN), (output > MARGIN) & (output < 1 - MARGIN)
    if activation == "relu":
        return output, output > MARGIN
    if activation == "leaky_relu":
        return functional.leaky_relu(output, 100), everywhere
    if activation in ("elu", "selu"):
        scale, floor = (1, 1) if activation == "elu" else (SELU_SCALE, SELU_FLOOR)
        below = (output / floor).clamp(MARGIN - 1, 0).log1p()
        return (output / scale).clamp(min=0) + below, output / floor > 1e3 * MARGIN - 1
    if activation == "softplus":
        positive = output.clamp(min=MARGIN)
        return positive + (-torch.expm1(-positive)).log(), output > MARGIN
    # A softmax loses the mean of its logits, and does not need it.
    if activation == "log_softmax":
        return output - output.mean(2, keepdim=True), everywhere
    if activation == "softmax":
        logs = output.clamp(min=1e-30).log()
        return logs - logs.mean(2, keepdim=True), (output > 1e-30).all(2, keepdim=True) & everywhere
    return None


def _extend(inputs: Tensor, known: Tensor, usable: Tensor | None = None) -> Tensor:
    """Fit an affine map from the first N of (B, K, N + P) inputs to (B, J, N), and apply it to all.

    Probes that are not (B, 1, N) `usable` count only where the others leave the map open.
    """
    design = functional.pad(inputs[:, :, : known.shape[2]].double(), (0, 0, 0, 1), value=1)
    if usable is not None:
        importance = usable.double().clamp(min=MIN_NORM)
        design, known = design * importance, known * importance
    norms = design.norm(dim=2, keepdim=True).clamp(min=MIN_NORM)
    design, targets = design / norms, known.double().mT
    # The two forms give the same map, so take the one with the smaller system.
    if design.shape[1] <= design.shape[2]:
        maps = _solve(design @ design.mT, design @ targets)
    else:
        maps = design @ _solve(design.mT @ design, targets)
    maps = (maps / norms).mT.to(inputs.dtype)
    return torch.baddbmm(maps[:, :, -1:], maps[:, :, :-1], inputs)


def _solve(gram: Tensor, right: Tensor) -> Tensor:
    gram.diagonal(dim1=1, dim2=2).add_(RIDGE)
    # Unlike `solve` and `solve_ex`, these neither wait for a GPU nor break a CUDA graph's capture.
    lower = torch.linalg.cholesky_ex(gram).L
    half_solved = torch.linalg.solve_triangular(lower, right, upper=False)
    return torch.linalg.solve_triangular(lower.mT, half_solved, upper=True)
