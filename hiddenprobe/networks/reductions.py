"""Turn a channel's map into the few numbers that a trace keeps."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hiddenprobe.kernels.grid_stats import grid_statistics
from hiddenprobe.networks.capture import Capture

EPSILON = 1e-6  # keeps the gradient of a constant map's standard deviation finite


def moments(maps: Tensor) -> Tensor:
    """Reduce (..., H, W) maps to (..., 2): their mean and standard deviation."""
    mean = maps.mean((-2, -1), keepdim=True)
    variance = (maps - mean).square().mean((-2, -1))
    return torch.stack([mean[..., 0, 0], (variance + EPSILON).sqrt()], -1)


class _MapMoments(torch.autograd.Function):
    """`moments` for a CNN's maps, with a gradient that takes one pass over them in place of six."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        positions = maps.permute(0, 2, 3, 1).flatten(1, 2)  # channels-last, this is the same memory
        mean = positions.mean(1, keepdim=True)
        centred = positions - mean
        std = centred.square().mean(1, keepdim=True).add_(EPSILON).sqrt_()
        ctx.save_for_backward(centred, std)
        ctx.size = maps.shape[2:]
        return torch.cat([mean, std], 1).permute(1, 2, 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        centred, std = ctx.saved_tensors
        grad_mean, grad_std = (grad / centred.shape[1]).mT.contiguous()[:, :, None]
        result = torch.addcmul(grad_mean, centred, grad_std / std)
        return result.unflatten(1, ctx.size).permute(0, 3, 1, 2)


# (N, channels, H, W) -> (F, channels, N)
REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {"moments": _MapMoments.apply, "cells": grid_statistics}


def sites(capture: Capture, pre: Tensor, post: Tensor) -> list[Tensor]:
    """Return whichever of the pre- and post-activations `capture` keeps."""
    return {"pre": [pre], "post": [post], "both": [pre, post]}[capture.site]


def reduce_maps(capture: Capture, pre: Tensor, post: Tensor) -> Tensor:
    """Reduce (N, channels, H, W) pre- and post-activations to (F, channels, N), in at least float32."""
    dtype = torch.promote_types(post.dtype, torch.float32)
    return torch.cat([REDUCTIONS[capture.reduce](maps.to(dtype)) for maps in sites(capture, pre, post)])


def no_units(capture: Capture, images: Tensor) -> Tensor:
    """Return the (F, 0, N) responses of a network none of whose layers are kept."""
    pixel = images.detach()[:, :1, :1, :1]
    return reduce_maps(capture, pixel, pixel)[:, :0]
