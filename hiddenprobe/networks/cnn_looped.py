"""CNNs one at a time at their true shapes: the fastest way on a CPU, where each stays in the cache."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from hiddenprobe.networks.activations import ACTIVATIONS
from hiddenprobe.networks.architectures import Cnn
from hiddenprobe.networks.batch import Networks
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.reductions import no_units, reduce_maps


def layer_maps(cnn: Cnn, tensors: Sequence[Tensor], images: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each layer's (N, channels, H, W) maps, before and after its activation."""
    posts = [images]
    for layer, weight, bias in zip(cnn.layers, tensors[::2], tensors[1::2], strict=False):
        pre = functional.conv2d(posts[-1], weight, bias, layer.stride, layer.padding)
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
    nothing = no_units(capture, images)
    outputs, hidden = [], []
    for row, cnn in enumerate(cast(list[Cnn], networks.architectures)):
        tensors = networks.tensors(row)
        units = [nothing]
        for depth, (pre, post) in enumerate(layer_maps(cnn, tensors, images)):
            if capture.keeps(depth, len(cnn.layers)):
                units.append(reduce_maps(capture, pre, post))
        outputs.append(logits(tensors, post))
        hidden.append(torch.cat(units))
    return torch.stack(outputs), pad_sequence(hidden, batch_first=True)
