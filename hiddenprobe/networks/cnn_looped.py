"""CNNs one at a time at their true shapes: the fastest way on a CPU, where each stays in the cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.activations import ACTIVATIONS
from hiddenprobe.networks.architectures import Cnn
from hiddenprobe.networks.batch import Networks
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.reductions import no_units, reduce_maps

# Up to this many numbers under a kernel, a matrix product on shared patches beats a convolution.
FEW_INPUTS = 32

Convolve = Callable[[Tensor, Tensor, Tensor, int, int], Tensor]


class _FirstLayers:
    """Convolves the probes for network after network, cutting them into patches only once."""

    def __init__(self) -> None:
        self.patches: dict[tuple[int, int, int], Tensor] = {}

    def __call__(self, images: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        if weight[0].numel() > FEW_INPUTS:
            return functional.conv2d(images, weight, bias, stride, padding)
        key = (side := weight.shape[-1], stride, padding)
        if key not in self.patches:
            windows = functional.pad(images, [padding] * 4).unfold(2, side, stride).unfold(3, side, stride)
            # A last column of ones carries the bias.
            self.patches[key] = functional.pad(windows.permute(0, 2, 3, 1, 4, 5).flatten(3), (0, 1), value=1)
        return (self.patches[key] @ torch.cat([weight.flatten(1), bias[:, None]], 1).T).permute(0, 3, 1, 2)


def layer_maps(
    cnn: Cnn, tensors: Sequence[Tensor], images: Tensor, first: Convolve = functional.conv2d
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each layer's (N, channels, H, W) maps, before and after its activation."""
    posts = [images]
    for layer, weight, bias in zip(cnn.layers, tensors[::2], tensors[1::2], strict=False):
        convolve = first if len(posts) == 1 else functional.conv2d
        pre = convolve(posts[-1], weight, bias, layer.stride, layer.padding)
        if layer.residual is not None:
            skip = posts[layer.residual + 1]
            # A negative pad crops, so only the channels that both layers have take part.
            pre = pre + functional.pad(skip, (0, 0, 0, 0, 0, layer.width - skip.shape[1]))
        posts.append(ACTIVATIONS[layer.activation](pre))
        yield pre, posts[-1]


def logits(tensors: Sequence[Tensor], last_maps: Tensor) -> Tensor:
    return functional.linear(last_maps.mean((2, 3)), *tensors[-2:])


def run(networks: Networks, images: Tensor, capture: Capture) -> tuple[Tensor, Tensor]:
    images = images.contiguous(memory_format=torch.channels_last)
    nothing, first = no_units(capture, images), _FirstLayers()
    outputs, hidden = [], []
    for row, cnn in enumerate(cast(list[Cnn], networks.architectures)):
        tensors = networks.tensors(row)
        units = [nothing]
        for depth, (pre, post) in enumerate(layer_maps(cnn, tensors, images, first)):
            if capture.keeps(depth, len(cnn.layers)):
                units.append(reduce_maps(capture, pre, post))
        outputs.append(logits(tensors, post))
        hidden.append(torch.cat(units))
    # Not pad_sequence, whose gradient copies the whole batch once for every network.
    most = max(map(len, hidden))
    padded = [
        each if len(each) == most else functional.pad(each, (0, 0, 0, 0, 0, most - len(each)))
        for each in hidden
    ]
    return torch.stack(outputs), torch.stack(padded)
