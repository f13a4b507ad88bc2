"""The summaries that the kernel head reads."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.probing.hiddenprobe.level_sets import LEVELS, minkowski_functionals
from hiddenprobe.methods.spec import resolve_method
from tests.support.zoos import (
    alike,
    batch_of,
    info_of,
    permuted,
    random_cnns,
    random_mlps,
    random_transformers,
    rescaled,
)

ZERO = LEVELS.index(0)


def cells_by_dimension(inside):
    """Count the points, edges, squares and cubes whose corners are all inside, one by one."""
    counts = np.zeros(inside.ndim + 1, int)
    for corner, extent in product(np.ndindex(inside.shape), product((0, 1), repeat=inside.ndim)):
        cell = inside[
            tuple(slice(start, start + 1 + step) for start, step in zip(corner, extent, strict=True))
        ]
        counts[sum(extent)] += cell.size == 2 ** sum(extent) and cell.all()
    return counts


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_functionals_of_a_random_field_come_from_its_cells(axes):
    fields = torch.randn(2, *[5] * axes, generator=torch.Generator().manual_seed(axes), dtype=torch.float64)
    for field, functionals in zip(fields, minkowski_functionals(fields), strict=True):
        for index in (2, ZERO, -3):
            counts = cells_by_dimension((field <= LEVELS[index] * field.std()).numpy())
            assert functionals[0, index] == counts[::2].sum() - counts[1::2].sum()
            assert functionals[-2, index] == counts[-2] - axes * counts[-1]  # half the surface
            assert functionals[-1, index] == counts[-1]


def test_the_euler_characteristic_counts_pieces_handles_and_cavities():
    x, y, z = torch.meshgrid(*[torch.linspace(-1, 1, 25)] * 3, indexing="ij")
    radius = (x**2 + y**2 + z**2).sqrt()
    ball, shell = radius - 0.6, (radius - 0.6).abs() - 0.2
    ring = ((x.hypot(y) - 0.6).square() + z**2).sqrt() - 0.2
    two_rings = ((x.hypot(y) - 0.6).square() + (z.abs() - 0.5).square()).sqrt() - 0.2
    two_balls = ((x.abs() - 0.5).square() + y**2 + z**2).sqrt() - 0.3
    fields = torch.stack([ball, ring, two_rings, two_balls, shell])
    assert minkowski_functionals(fields)[:, 0, ZERO].tolist() == [1, 0, 0, 2, 2]


def summariser(modules, **settings):
    zoo = info_of(modules)
    method = resolve_method("hiddenprobe", {"head": "kernel", "probes": 12, **settings}, zoo=zoo.traits)
    torch.manual_seed(0)
    model = build_model(method, zoo).double()
    return torch.no_grad()(lambda networks: model.readout.summarise(model.readout_input(batch_of(networks))))


@pytest.mark.parametrize("draw", [random_mlps, random_cnns, random_transformers])
def test_summaries_depend_on_neither_the_order_of_neurons_nor_the_batch(draw):
    modules = draw(0, 6, residuals=False)
    summarise = summariser(modules, weight_statistics=draw is not random_transformers)
    blocks = summarise(modules)
    assert all(block.isfinite().all() for block in blocks)
    assert sum(bool(block.std(0).max() > 1e-3) for block in blocks) >= 5
    assert_close(summarise([permuted(module) for module in modules]), blocks, atol=1e-4, rtol=1e-4)
    assert_close(summarise(modules[4:5]), [block[4:5] for block in blocks], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("reads_weights", [False, True])
def test_only_weight_statistics_show_what_the_traces_do_not(reads_weights):
    modules = alike("cnn", ["relu"], 3)
    summarise = summariser(modules, layers=[], weight_statistics=reads_weights)
    before, after = (
        torch.cat(summarise(each), 1) for each in (modules, [rescaled(m, False) for m in modules])
    )
    assert torch.allclose(before, after, atol=1e-6) != reads_weights
