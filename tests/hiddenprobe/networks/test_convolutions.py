"""Every short cut of the CPU path gives the values and gradients of PyTorch's own convolution."""

from itertools import product

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from hiddenprobe.kernels import convolution, spectral


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("cost", [0, 10**9])
def test_any_kernel_stride_and_padding(cost, shared, monkeypatch):
    monkeypatch.setattr(convolution, "SPECTRAL_COST", cost)
    torch.manual_seed(0)
    shapes = [(3, 4, 9, 8), (5, 2, 8, 7), (1, 6, 3, 1)]
    for (inputs, outputs, *size), kernel_size, stride, padding in product(
        shapes, (1, 2, 3, 7), (1, 2, 3), (0, 1, 3)
    ):
        if min(size) + 2 * padding >= kernel_size:
            maps = torch.randn(2, inputs, *size, dtype=torch.float64, requires_grad=True)
            layer = (
                torch.randn(outputs, inputs, kernel_size, kernel_size).double(),
                torch.randn(outputs).double(),
                stride,
                padding,
            )
            ours, theirs = (
                convolution.Convolver(maps if shared else None)(maps, *layer),
                functional.conv2d(maps, *layer),
            )
            assert_close(ours, theirs)
            direction = torch.randn_like(theirs)
            assert_close(*(torch.autograd.grad(result, maps, direction) for result in (ours, theirs)))


def test_the_fourier_basis_keeps_single_precision():
    torch.manual_seed(0)
    maps, weight = torch.rand(2, 32, 32, 32), torch.randn(32, 32, 7, 7) / 40
    exact = functional.conv2d(maps.double(), weight.double(), padding=3)
    assert (spectral.convolve(maps, weight, 3) - exact).abs().max() < 1e-5
