"""Convolutions with frozen weights on a CPU, each by the quickest way for its shape."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.kernels import spectral

MAX_PATCH_SIZE = 32  # up to this many numbers under a kernel, a matrix product on shared patches wins
MAX_PAIRED_CHANNELS = 4  # channels that fill at most half of a vector register
SPECTRAL_COST = 2  # of a multiply-add in the Fourier basis, where a direct one costs 1


def _convolve(maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    """Convolve in the Fourier basis, on pairs of pixels, or directly, whichever costs least."""
    height, width, kernel_size = *maps.shape[2:], weight.shape[-1]
    out_height, out_width = (length + 2 * padding - kernel_size + 1 for length in (height, width))
    if stride == 1 and padding < kernel_size <= min(height, width) + padding:
        direct_cost = out_height * out_width * weight.numel()
        if SPECTRAL_COST * spectral.multiply_adds(height, width, weight, padding) < direct_cost:
            result = spectral.convolve(maps, weight, padding)
            return result if bias is None else result.add_(bias[:, None, None])
        if len(weight) <= MAX_PAIRED_CHANNELS and kernel_size > 1 and out_width % 2 == 0:
            # Two neighbouring pixels at once, as twice the channels. Channels-last, that is the same memory.
            paired_weight = torch.cat([functional.pad(weight, (0, 1)), functional.pad(weight, (1, 0))])
            paired_bias = None if bias is None else bias.repeat(2)
            pairs = functional.conv2d(maps, paired_weight, paired_bias, (1, 2), padding)
            return pairs.permute(0, 2, 3, 1).reshape(len(maps), out_height, out_width, -1).permute(0, 3, 1, 2)
    return functional.conv2d(maps, weight, bias, stride, padding)


class _FrozenConvolution(torch.autograd.Function):
    """A convolution with a gradient for its input only, which `_convolve` also computes."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        ctx.layer = weight, stride, padding, maps.shape[2:]
        # Detached, since autograd forbids changing a view from a custom function in place.
        return _convolve(maps, weight, bias, stride, padding).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, stride, padding, size = ctx.layer
        grad, kernel_size = grad.contiguous(memory_format=torch.channels_last), weight.shape[-1]
        if stride == 1 and padding < kernel_size:
            result = _convolve(grad, weight.flip(2, 3).transpose(0, 1), None, 1, kernel_size - 1 - padding)
        else:
            output_padding = [(length + 2 * padding - kernel_size) % stride for length in size]
            result = functional.conv_transpose2d(grad, weight, None, stride, padding, output_padding)
        return result, None, None, None, None


class Convolver:
    """A `conv2d` for many networks in turn, which cuts their shared `images` into patches only once."""

    def __init__(self, images: Tensor) -> None:
        self.images = images
        self.patches: dict[tuple[int, int, int], Tensor] = {}

    def __call__(self, maps: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            return functional.conv2d(maps, weight, bias, stride, padding)
        if maps is not self.images or weight[0].numel() > MAX_PATCH_SIZE:
            return _FrozenConvolution.apply(maps, weight, bias, stride, padding)
        key = (kernel_size := weight.shape[-1], stride, padding)
        if key not in self.patches:
            padded = functional.pad(maps, [padding] * 4)
            windows = padded.unfold(2, kernel_size, stride).unfold(3, kernel_size, stride)
            # A last row of ones carries the bias.
            rows = windows.permute(1, 4, 5, 0, 2, 3).flatten(0, 2)
            self.patches[key] = torch.cat([rows, torch.ones_like(rows[:1])])
        return _PatchProduct.apply(self.patches[key], torch.cat([weight.flatten(1), bias[:, None]], 1))


class _PatchProduct(torch.autograd.Function):
    """A convolution as (patch size, N, H, W) patches times a (channels, patch size) matrix.

    It gives channels-last maps.
    """

    @staticmethod
    def forward(ctx: Any, patches: Tensor, matrix: Tensor) -> Tensor:
        ctx.matrix = matrix
        return (patches.flatten(1).T @ matrix.T).unflatten(0, patches.shape[1:]).permute(0, 3, 1, 2).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        by_channel = grad.transpose(0, 1)
        return (ctx.matrix.T @ by_channel.flatten(1)).unflatten(1, by_channel.shape[1:]), None
