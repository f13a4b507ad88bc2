"""A convolution of stride 1 through the Fourier basis, where it costs the same whatever the kernel's size.

The transforms are products with small matrices, since maps are too small for an FFT to gain anything.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

# A complex product (a + ib)(c + id) takes three real ones: (a + b) c, a (d - c) and b (c + d).
MAP_TERMS = [[1, 1], [1, 0], [0, 1]]
KERNEL_TERMS = [[1, 0], [-1, 1], [1, 1]]
PRODUCT_TERMS = [[1, 0, -1], [1, 1, 0]]


class _Bases(NamedTuple):
    """The transform matrices, for F frequencies across and G down. Primes mark the output's sizes."""

    across: Tensor  # (2F, W): into the basis along a row
    down: Tensor  # (3G, 2H): into it along a column
    kernel: Tensor  # (3FG, kernel_size ** 2)
    up: Tensor  # (2H', 3G): out of it along a column
    back: Tensor  # (W', 2F): out of it along a row


def _as_real_matrix(matrix: Tensor) -> Tensor:
    """Return a complex matrix as (rows, 2, columns, 2), which acts on (real, imaginary) pairs."""
    parts = [[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]
    return torch.stack([torch.stack(row, -1) for row in parts], 1)


@lru_cache(maxsize=256)
def _bases(height: int, width: int, kernel_size: int, padding: int, dtype: torch.dtype) -> _Bases:
    def waves(length: int, period: int, frequencies: Tensor) -> list[Tensor]:
        """Return one axis's matrices: into the basis for a map, into it for a kernel, and out of it."""
        offsets = -torch.arange(length), torch.arange(kernel_size) - padding
        outputs = torch.arange(length + 2 * padding - kernel_size + 1)
        into, kernel, out = (
            torch.exp(2j * math.pi / period * frequencies[:, None].double() * positions)
            for positions in (*offsets, outputs)
        )
        return [into, kernel, out.T / period]

    # One margin of zeros serves both ends of a period. Frequencies across lie halfway between whole
    # numbers, so that all of them pair up as conjugates and half of them suffice.
    padded_height, half_width = height + padding, math.ceil((width + padding) / 2)
    down = waves(height, padded_height, torch.arange(padded_height))
    across = waves(width, 2 * half_width, torch.arange(half_width) + 0.5)
    kernel = torch.view_as_real(torch.einsum("fx,gy->fgyx", across[1], down[1]))
    map_terms, kernel_terms, product_terms = (
        torch.tensor(terms).double() for terms in (MAP_TERMS, KERNEL_TERMS, PRODUCT_TERMS)
    )
    bases = [
        _as_real_matrix(across[0])[..., 0].flatten(0, 1),
        torch.einsum("pr,grys->gpsy", map_terms, _as_real_matrix(down[0])).reshape(3 * padded_height, -1),
        torch.einsum("pr,fgyxr->fgpyx", kernel_terms, kernel).reshape(-1, kernel_size**2),
        torch.einsum("yrgs,sp->rygp", _as_real_matrix(down[2]), product_terms).reshape(-1, 3 * padded_height),
        2 * _as_real_matrix(across[2])[:, 0].flatten(1),
    ]
    return _Bases(*(basis.to(dtype).contiguous() for basis in bases))


def multiply_adds(height: int, width: int, weight: Tensor, padding: int) -> int:
    """Return the cost of `convolve` for one probe."""
    outputs, inputs = weight.shape[:2]
    padded_height, padded_width = height + padding, width + padding
    return padded_width * (
        (inputs + outputs) * height * (width + 3 * padded_height) + 3 * padded_height * inputs * outputs // 2
    )


def _left_multiply(matrix: Tensor, stack: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack, out=out)


def convolve(maps: Tensor, weight: Tensor, padding: int) -> Tensor:
    """Map (N, inputs, H, W) to channels-last (N, outputs, H', W'). `padding` is below the kernel size."""
    count, inputs, height, width = maps.shape
    bases = _bases(height, width, weight.shape[-1], padding, maps.dtype)
    mixing = bases.kernel @ weight.permute(2, 3, 1, 0).reshape(bases.kernel.shape[1], -1)
    frequencies = len(bases.across) // 2

    x = maps.new_empty(2 * frequencies, height, count * inputs)
    _left_multiply(bases.across, maps.permute(2, 3, 0, 1).flatten(2), x.transpose(0, 1))
    x = _left_multiply(bases.down, x.view(frequencies, 2 * height, -1))
    x = torch.bmm(x.view(-1, count, inputs), mixing.view(len(mixing), inputs, -1))
    x = _left_multiply(bases.up, x.view(frequencies, bases.up.shape[1], -1))
    x = _left_multiply(bases.back, x.view(2 * frequencies, len(bases.up) // 2, -1).transpose(0, 1))
    return x.unflatten(2, (count, -1)).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
