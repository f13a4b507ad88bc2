"""CNNs one at a time at their true shapes: the fastest way on a CPU, where each stays in the cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.kernels.convolution import Convolver
from hiddenprobe.networks.activations import ACTIVATIONS, IN_PLACE
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.reductions import no_units, reduce_maps

Convolve = Callable[[Tensor, Tensor, Tensor, int, int], Tensor]


def layer_maps(
    cnn: CnnArchitecture,
    tensors: Sequence[Tensor],
    images: Tensor,
    convolve: Convolve = functional.conv2d,
    in_place: bool = False,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each layer's (N, channels, H, W) maps before and after its activation.

    With `in_place` the activation may overwrite the first of the two.
    """
    activations = [images]
    for layer, weight, bias in zip(cnn.layers, tensors[::2], tensors[1::2], strict=False):
        pre = convolve(activations[-1], weight, bias, layer.stride, layer.padding)
        if layer.residual is not None:
            skip = activations[layer.residual + 1]
            # A negative pad crops, so only the channels that both layers have take part.
            extra_channels = layer.width - skip.shape[1]
            pre += functional.pad(skip, (0, 0, 0, 0, 0, extra_channels)) if extra_channels else skip
        activations.append((IN_PLACE if in_place else ACTIVATIONS)[layer.activation](pre))
        yield pre, activations[-1]


def logits(tensors: Sequence[Tensor], last_maps: Tensor) -> Tensor:
    """Average the last layer's maps over space, and apply the linear head."""
    height, width = last_maps.shape[2:]
    # The gradient of a sum takes no memory, where that of a mean is written out.
    return functional.linear(last_maps.sum((2, 3)) / (height * width), *tensors[-2:])


def run(networks: NetworkBatch, images: Tensor, capture: Capture) -> tuple[Tensor, Tensor]:
    """Return the outputs (B, N, C) and hidden responses (B, U, R, F), in the letters of `Trace`."""
    images = images.contiguous(memory_format=torch.channels_last)
    convolve, outputs, hidden = Convolver(images), [], []
    for row, cnn in enumerate(cast(list[CnnArchitecture], networks.architectures)):
        tensors, units = networks.tensors(row), []
        layers = layer_maps(cnn, tensors, images, convolve, in_place=capture.site == "post")
        for depth, (pre, post) in enumerate(layers):
            if capture.keeps(depth, len(cnn.layers)):
                units.append(reduce_maps(capture, pre, post))
        outputs.append(logits(tensors, post))
        hidden.append(units)
    # Not pad_sequence, whose gradient copies the whole batch once for every network.
    counts, empty = [sum(part.shape[1] for part in units) for units in hidden], no_units(capture, images)
    padded = [
        torch.cat([*units, empty.new_zeros(len(empty), max(counts) - count, len(images))], 1)
        for units, count in zip(hidden, counts, strict=True)
    ]
    # In memory the probes stay innermost, which suits the readouts.
    return torch.stack(outputs), torch.stack(padded).permute(0, 2, 3, 1)
