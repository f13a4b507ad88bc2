"""A convolution of stride 1 through the Fourier basis, where it costs the same whatever the kernel's size.

The transforms are products with small matrices, since maps are too small for an FFT to gain anything.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

# A complex product (a + ib)(c + id) takes three real ones: (a + b) c, a (d - c) and b (c + d).
OF_MAPS = [[1, 1], [1, 0], [0, 1]]
OF_KERNEL = [[1, 0], [-1, 1], [1, 1]]
OF_PRODUCTS = [[1, 0, -1], [1, 1, 0]]


class _Bases(NamedTuple):
    """For F frequencies across and G down; primes mark the output's sizes."""

    across: Tensor  # (F 2, W)
    down: Tensor  # (G 3, 2 H)
    kernel: Tensor  # (F G 3, side side)
    up: Tensor  # (2 H', G 3)
    back: Tensor  # (W', F 2)


def _real(matrix: Tensor) -> Tensor:
    """Complex (rows, columns) -> (rows, 2, columns, 2), which acts on (real, imaginary) pairs."""
    parts = [[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]
    return torch.stack([torch.stack(row, -1) for row in parts], 1)


@lru_cache(maxsize=256)
def _bases(height: int, width: int, side: int, padding: int, dtype: torch.dtype) -> _Bases:
    def waves(length: int, period: int, frequencies: Tensor) -> list[Tensor]:
        """Along one axis: into the basis for a map, into it for a kernel, and out of it."""
        places = -torch.arange(length), torch.arange(side) - padding
        outputs = torch.arange(length + 2 * padding - side + 1)
        into, kernel, out = (
            torch.exp(2j * math.pi / period * frequencies[:, None].double() * each)
            for each in (*places, outputs)
        )
        return [into, kernel, out.T / period]

    # One margin of zeros serves both ends of a period. Frequencies across lie halfway between whole
    # numbers, so that all of them pair up as conjugates and half of them suffice.
    tall, half = height + padding, math.ceil((width + padding) / 2)
    down, across = waves(height, tall, torch.arange(tall)), waves(width, 2 * half, torch.arange(half) + 0.5)
    kernel = torch.view_as_real(torch.einsum("fx,gy->fgyx", across[1], down[1]))
    maps, taps, products = (torch.tensor(each).double() for each in (OF_MAPS, OF_KERNEL, OF_PRODUCTS))
    bases = [
        _real(across[0])[..., 0].flatten(0, 1),
        torch.einsum("pr,grys->gpsy", maps, _real(down[0])).reshape(3 * tall, -1),
        torch.einsum("pr,fgyxr->fgpyx", taps, kernel).reshape(-1, side**2),
        torch.einsum("yrgs,sp->rygp", _real(down[2]), products).reshape(-1, 3 * tall),
        2 * _real(across[2])[:, 0].flatten(1),
    ]
    return _Bases(*(each.to(dtype).contiguous() for each in bases))


def multiply_adds(height: int, width: int, weight: Tensor, padding: int) -> int:
    """For one probe."""
    outputs, inputs = weight.shape[:2]
    tall, wide = height + padding, width + padding
    return wide * ((inputs + outputs) * height * (width + 3 * tall) + 3 * tall * inputs * outputs // 2)


def _each(matrix: Tensor, stack: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack, out=out)


def convolve(maps: Tensor, weight: Tensor, padding: int) -> Tensor:
    """(N, inputs, H, W) -> channels-last (N, outputs, H', W'), for a padding below the kernel's side."""
    count, inputs, height, width = maps.shape
    bases = _bases(height, width, weight.shape[-1], padding, maps.dtype)
    mixing = bases.kernel @ weight.permute(2, 3, 1, 0).reshape(bases.kernel.shape[1], -1)
    frequencies = len(bases.across) // 2

    x = maps.new_empty(2 * frequencies, height, count * inputs)
    _each(bases.across, maps.permute(2, 3, 0, 1).flatten(2), x.transpose(0, 1))
    x = _each(bases.down, x.view(frequencies, 2 * height, -1))
    x = torch.bmm(x.view(-1, count, inputs), mixing.view(len(mixing), inputs, -1))
    x = _each(bases.up, x.view(frequencies, bases.up.shape[1], -1))
    x = _each(bases.back, x.view(2 * frequencies, len(bases.up) // 2, -1).transpose(0, 1))
    return x.unflatten(2, (count, -1)).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
