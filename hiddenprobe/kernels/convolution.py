"""Convolutions with frozen weights on a CPU, each by the quickest way for its shape."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.kernels import spectral

FEW_INPUTS = 32  # up to this many numbers under a kernel, a matrix product on shared patches wins
FEW_OUTPUTS = 4  # channels that fill at most half of a vector register
SPECTRAL_COST = 2  # of a multiply-add in the Fourier basis, where a direct one costs 1


def _convolve(maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    height, width, side = *maps.shape[2:], weight.shape[-1]
    tall, wide = (each + 2 * padding - side + 1 for each in (height, width))
    if stride == 1 and padding < side <= min(height, width) + padding:
        if (
            SPECTRAL_COST * spectral.multiply_adds(height, width, weight, padding)
            < tall * wide * weight.numel()
        ):
            result = spectral.convolve(maps, weight, padding)
            return result if bias is None else result.add_(bias[:, None, None])
        if len(weight) <= FEW_OUTPUTS and side > 1 and wide % 2 == 0:
            # Two neighbouring pixels at once, as twice the channels. Channels-last, that is the same memory.
            twice = torch.cat([functional.pad(weight, (0, 1)), functional.pad(weight, (1, 0))])
            pairs = functional.conv2d(maps, twice, None if bias is None else bias.repeat(2), (1, 2), padding)
            return pairs.permute(0, 2, 3, 1).reshape(len(maps), tall, wide, -1).permute(0, 3, 1, 2)
    return functional.conv2d(maps, weight, bias, stride, padding)


class _Frozen(torch.autograd.Function):
    """Its gradient is another convolution, which needs only the weights and can take the same short cuts."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        ctx.layer = weight, stride, padding, maps.shape[2:]
        return _convolve(maps, weight, bias, stride, padding).detach()  # a view could not change in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, stride, padding, size = ctx.layer
        grad, side = grad.contiguous(memory_format=torch.channels_last), weight.shape[-1]
        if stride == 1 and padding < side:
            result = _convolve(grad, weight.flip(2, 3).transpose(0, 1), None, 1, side - 1 - padding)
        else:
            unread = [(each + 2 * padding - side) % stride for each in size]
            result = functional.conv_transpose2d(grad, weight, None, stride, padding, unread)
        return result, None, None, None, None


class Convolver:
    """Convolves for network after network, and cuts their shared probes into patches only once."""

    def __init__(self, images: Tensor) -> None:
        self.images = images
        self.patches: dict[tuple[int, int, int], Tensor] = {}

    def __call__(self, maps: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            return functional.conv2d(maps, weight, bias, stride, padding)
        if maps is not self.images or weight[0].numel() > FEW_INPUTS:
            return _Frozen.apply(maps, weight, bias, stride, padding)
        key = (side := weight.shape[-1], stride, padding)
        if key not in self.patches:
            windows = functional.pad(maps, [padding] * 4).unfold(2, side, stride).unfold(3, side, stride)
            # A last row of ones carries the bias.
            rows = windows.permute(1, 4, 5, 0, 2, 3).flatten(0, 2)
            self.patches[key] = torch.cat([rows, torch.ones_like(rows[:1])])
        return _OnPatches.apply(self.patches[key], torch.cat([weight.flatten(1), bias[:, None]], 1))


class _OnPatches(torch.autograd.Function):
    """(taps, N, H, W) patches and a (channels, taps) matrix -> channels-last maps."""

    @staticmethod
    def forward(ctx: Any, patches: Tensor, matrix: Tensor) -> Tensor:
        ctx.matrix = matrix
        return (patches.flatten(1).T @ matrix.T).unflatten(0, patches.shape[1:]).permute(0, 3, 1, 2).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        by_channel = grad.transpose(0, 1)
        return (ctx.matrix.T @ by_channel.flatten(1)).unflatten(1, by_channel.shape[1:]), None
