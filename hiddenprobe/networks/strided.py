"""Networks whose convolutions all stride, on a CPU: cut out the patches, which barely overlap, and multiply.

Maps are (N, channels, H, W) as everywhere, but lie in memory as (H, W, channels, N). With the probes
innermost, every copy and product runs over long rows, however few the channels.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.architectures import Cnn

MOST_CHANNELS = 64  # beyond this, reading the weights again at each position costs more than it saves


def suits(cnn: Cnn) -> bool:
    return all(1 < each.stride >= each.kernel / 2 and each.width <= MOST_CHANNELS for each in cnn.layers)


def _windows(padded: Tensor, side: int, stride: int) -> Tensor:
    """(H, W, channels, N) -> a view as (H', W', side, side, channels, N)."""
    return padded.unfold(0, side, stride).unfold(1, side, stride).permute(0, 1, 4, 5, 2, 3)


class _Patches(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, padded: Tensor, side: int, stride: int) -> Tensor:
        ctx.cut = padded.shape, side, stride
        return _windows(padded, side, stride).clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        shape, side, stride = ctx.cut
        windows = _windows(total := grad.new_zeros(shape), side, stride)
        # Within one of these blocks no two windows overlap, so each is a plain sum.
        for down, across in product([slice(at, at + stride) for at in range(0, side, stride)], repeat=2):
            windows[:, :, down, across].add_(grad[:, :, down, across])
        return total, None, None


class Convolver:
    """Convolves for network after network, and cuts their shared probes into patches only once."""

    def __init__(self, images: Tensor) -> None:
        self.images = images
        self.shared: dict[tuple[int, int, int], Tensor] = {}

    def __call__(self, maps: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        key = (side := weight.shape[-1], stride, padding)
        known = self.shared if maps is self.images else {}
        if key not in known:
            laid = maps.permute(2, 3, 1, 0)
            laid = functional.pad(laid, [0] * 4 + [padding] * 4) if padding else laid
            known[key] = _Patches.apply(laid, side, stride)
        return _Product.apply(known[key], weight.permute(0, 2, 3, 1).flatten(1), bias)


class _Product(torch.autograd.Function):
    """One node with no views in it, so that an activation can overwrite its result at no cost."""

    @staticmethod
    def forward(ctx: Any, patches: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
        stack = patches.flatten(2, 4).flatten(0, 1)
        result = torch.bmm(matrix.expand(len(stack), -1, -1), stack).add_(bias[:, None])
        ctx.matrix, ctx.shape = matrix.to(result.dtype), patches.shape
        return result.unflatten(0, patches.shape[:2]).permute(3, 2, 0, 1).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        stack = grad.permute(2, 3, 1, 0).contiguous().flatten(0, 1)
        return (
            torch.bmm(ctx.matrix.T.contiguous().expand(len(stack), -1, -1), stack).view(ctx.shape),
            None,
            None,
        )
