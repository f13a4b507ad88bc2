"""Turn a channel's map into the few numbers that a trace keeps."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.capture import Capture

EPSILON = 1e-6  # keeps the gradient of a constant map's deviation finite


def moments(maps: Tensor) -> Tensor:
    """(..., H, W) -> (..., 2): mean and standard deviation."""
    mean = maps.mean((-2, -1), keepdim=True)
    variance = (maps - mean).square().mean((-2, -1))
    return torch.stack([mean[..., 0, 0], (variance + EPSILON).sqrt()], -1)


def cells(maps: Tensor) -> Tensor:
    """(N, channels, H, W) -> (N, channels, 55): the published summary of a map.

    The mean, deviation and maximum of each of 4x4 cells (three runs of 16), then seven statistics of it all.
    """
    mean = functional.adaptive_avg_pool2d(maps, 4)
    deviation = (functional.adaptive_avg_pool2d(maps.square(), 4) - mean.square()).clamp(min=EPSILON).sqrt()
    values = maps.flatten(2)
    whole = [
        values.mean(2),
        values.std(2, correction=int(values.shape[2] > 1)),
        values.amin(2),
        values.amax(2),
        torch.linalg.vector_norm(values, dim=2).log1p(),
        (values > 0).mean(2, dtype=values.dtype),
        (values.abs() < 1e-3).mean(2, dtype=values.dtype),
    ]
    parts = [mean, deviation, functional.adaptive_max_pool2d(maps, 4)]
    return torch.cat([*(part.flatten(2) for part in parts), torch.stack(whole, 2)], 2)


REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {"moments": moments, "cells": cells}


def sites(capture: Capture, pre: Tensor, post: Tensor) -> list[Tensor]:
    return {"pre": [pre], "post": [post], "both": [pre, post]}[capture.site]


def reduce_maps(capture: Capture, pre: Tensor, post: Tensor) -> Tensor:
    """(N, channels, H, W) before and after the activation -> (channels, N, F), in at least float32."""
    dtype = torch.promote_types(post.dtype, torch.float32)
    reduced = [REDUCTIONS[capture.reduce](maps.to(dtype)) for maps in sites(capture, pre, post)]
    return torch.cat(reduced, -1).transpose(0, 1)


def no_units(capture: Capture, images: Tensor) -> Tensor:
    """(0, N, F): the responses of a network none of whose layers are kept."""
    pixel = images.detach()[:, :1, :1, :1]
    return reduce_maps(capture, pixel, pixel)[:0]
