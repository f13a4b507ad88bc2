"""MLPs of one architecture, as stacked matrices. Dimension letters are those of `Trace`."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from hiddenprobe.networks.activations import ACTIVATIONS, OUTPUT_ACTIVATIONS
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.reductions import sites


def layer_responses(
    mlp: MlpArchitecture, tensors: Sequence[Tensor], points: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each layer's (B, width, N) pre- and post-activations on (N, inputs) points.

    A sine's input includes the frequency, which costs less to multiply into the weights.
    """
    post = None
    for layer, weight, bias in zip(mlp.layers, tensors[::2], tensors[1::2], strict=False):
        if layer.activation == "sine":
            weight, bias = weight * mlp.frequency, bias * mlp.frequency
        if post is None:  # all networks share the points, so this is one product
            # Stored by columns, the points get their gradient from the quicker of two products.
            columns = points.T.contiguous()
            pre = torch.addmm(bias.reshape(-1, 1), weight.flatten(0, 1), columns).view(*bias.shape, -1)
        else:
            pre = torch.baddbmm(bias[..., None], weight, post)
        post = ACTIVATIONS[layer.activation](pre)
        yield pre, post


def outputs(mlp: MlpArchitecture, tensors: Sequence[Tensor], last_hidden: Tensor) -> Tensor:
    """Return the (B, N, C) outputs, given the last hidden layer's responses."""
    weight, bias = tensors[-2], tensors[-1][..., None]
    if mlp.output_activation == "none":
        return torch.baddbmm(bias + mlp.output_shift, weight, last_hidden).mT
    logits = torch.baddbmm(bias, weight, last_hidden).mT
    return OUTPUT_ACTIVATIONS[mlp.output_activation](logits) + mlp.output_shift


def run(
    mlp: MlpArchitecture, tensors: Sequence[Tensor], routes: Mapping[str, Tensor], capture: Capture
) -> tuple[Tensor, Tensor]:
    """Return the outputs (B, N, C) and hidden responses (B, U, R, F). Pre-activations omit the frequency."""
    (points,) = routes.values()
    # A SIREN multiplies its rounding errors by its frequency, so it never runs at reduced precision.
    with torch.autocast("cuda" if points.is_cuda else "cpu", enabled=False):
        layers = list(layer_responses(mlp, tensors, points.to(tensors[0].dtype)))
        output = outputs(mlp, tensors, layers[-1][1])
    kept = []
    for depth, (layer, (pre, post)) in enumerate(zip(mlp.layers, layers, strict=True)):
        if not capture.keeps(depth, len(layers)):
            continue
        if layer.activation == "sine" and capture.site != "post":
            pre = pre / mlp.frequency
        kept.append(sites(capture, pre, post))
    if not kept:
        return output, output.new_empty(len(output), 0, len(points), len(sites(capture, output, output)))
    parts = [torch.cat(site, 1) for site in zip(*kept, strict=True)]
    return output, torch.stack(parts, -1) if len(parts) > 1 else parts[0][..., None]
