"""Stacked MLPs and transformers, against plain modules."""

import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from tests.support.zoos import batch_of, random_mlps, random_transformers


def assert_same_with_gradients(result, row, expected, probes):
    ours = [result.output[row], result.hidden[row, : len(expected[1])]]
    assert_close(ours, expected)
    assert not result.hidden[row, len(expected[1]) :].any()
    directions = [torch.randn_like(tensor) for tensor in ours]
    assert_close(
        *(torch.autograd.grad(tensors, probes, directions, retain_graph=True) for tensors in (ours, expected))
    )


@pytest.mark.parametrize("seed", range(3))
def test_mlps_equal_plain_modules(seed):
    modules, probes = random_mlps(seed, 12), torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    result = trace(batch_of(modules), {"input": probes}, Capture(site="both"))
    for row, module in enumerate(modules):
        output, hidden = module(probes)
        responses = torch.cat([torch.stack([pre.T, post.T], -1) for pre, post in hidden])
        assert_same_with_gradients(result, row, [output, responses], probes)


@pytest.mark.parametrize("reduce", ["none", "moments"])
def test_transformers_equal_plain_modules_on_a_bank_of_mixed_lengths(reduce):
    modules = (
        random_transformers(0, 3) + random_transformers(1, 2, heads=4, blocks=3) + random_transformers(2, 1)
    )
    shapes = {"tokens": (3, 17, 8), "input": (2, 2, 4, 6)}
    routes = {
        name: torch.randn(shape, dtype=torch.float64, requires_grad=True) for name, shape in shapes.items()
    }
    result = trace(batch_of(modules), routes, Capture(reduce=reduce))

    def channels(states):
        if reduce == "none":
            return states.flatten(0, 1).T[..., None]
        return torch.stack([states.mean(1).T, (states.var(1, correction=0) + 1e-6).sqrt().T], -1)

    for row, module in enumerate(modules):
        outputs, hidden = zip(*map(module, routes.values()), strict=True)
        responses = torch.cat([torch.cat([channels(states) for states in route]) for route in hidden], 1)
        assert_same_with_gradients(result, row, [torch.cat(outputs), responses], list(routes.values()))
