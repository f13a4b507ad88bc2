"""The choice of padded shapes, and the masks that undo it."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import torch

from hiddenprobe.networks.padding import choose_padding
from tests.support.zoos import padded_table, random_cnns


@pytest.mark.parametrize("max_waste", [1, 1.3, 2, 4])
def test_the_reported_waste_is_the_true_ratio_and_within_the_limit(max_waste):
    modules = random_cnns(0, 80)
    padding = choose_padding(Counter(module.architecture for module in modules), max_waste)

    true_cost = padded_cost = 0
    for module in modules:
        _, hidden = module(torch.zeros(1, 2, 12, 10, dtype=torch.float64))
        positions = [pre[0, 0].numel() for pre, _ in hidden] + [1]
        slots = padding.slots(module.architecture)[::2]
        for layer, slot, count in zip([*module.layers, module.head], slots, positions, strict=True):
            true_cost += layer.weight.numel() * count
            padded_cost += math.prod(slot) * count
    assert padding.waste == pytest.approx(padded_cost / true_cost)
    assert padding.waste <= max_waste


def test_more_waste_buys_fewer_shapes():
    zoo = Counter(module.architecture for module in random_cnns(0, 80))
    exact, default = (sum(map(len, choose_padding(zoo, waste).classes.values())) for waste in (1, 2))
    assert default < exact / 4


def test_a_zoo_of_one_architecture_is_not_padded():
    architecture = random_cnns(1, 1)[0].architecture
    assert choose_padding({architecture: 100}, 2.0).slots(architecture) == tuple(
        architecture.tensors().values()
    )


def test_masks_pick_the_true_channels_out_of_the_stored_rows():
    modules = random_cnns(2, 20)
    rows = padded_table(modules, np.zeros(20)).to_pylist()
    assert not all(all(row["channel_mask"]) for row in rows)
    for module, row in zip(modules, rows, strict=True):
        sizes = [math.prod(shape) for shape in json.loads(row["shapes"])]
        biases = np.concatenate(np.split(np.array(row["weights"]), np.cumsum(sizes)[:-1])[1:-2:2])
        expected = torch.cat([layer.bias for layer in module.layers]).detach().float()
        assert biases[row["channel_mask"]].tolist() == expected.tolist()
        assert row["layer_mask"] == [depth < len(module.layers) for depth in range(5)]
        assert np.count_nonzero(row["weights"]) == len(module.flat())
