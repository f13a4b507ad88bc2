"""Both of the CNN family's forward passes, against plain modules."""

import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import parse
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, Conv
from hiddenprobe.networks.forward import trace
from tests.support import plain
from tests.support.zoos import batch_of, random_cnns

PATHS = ["cpu", "gpu"]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("seed", "max_waste"), [(0, 1), (1, 2), (2, 2), (3, 3), (4, 1000)])
def test_outputs_responses_and_probe_gradients_equal_plain_modules(seed, max_waste, path):
    modules = random_cnns(seed, 24)
    probes = torch.randn(5, 2, 12, 10, dtype=torch.float64, requires_grad=True)
    networks = batch_of(modules, max_waste)

    result = trace(networks, {"input": probes}, Capture(), path)

    for row, module in enumerate(modules):
        output, hidden = module(probes)
        responses = plain.moments(hidden)
        units = len(responses)
        assert_close(result.output[row], output)
        assert_close(result.hidden[row, :units], responses)
        assert not result.hidden[row, units:].any()
        layers = [depth for depth, (_, post) in enumerate(hidden) for _ in range(post.shape[1])]
        assert result.layer[row].tolist() == layers + [-1] * (result.hidden.shape[1] - units)
        if row % 4 == 0:
            directions = [torch.randn_like(output), torch.randn_like(responses)]
            ours = [result.output[row], result.hidden[row, :units]]
            assert_close(
                torch.autograd.grad(ours, probes, directions, retain_graph=True),
                torch.autograd.grad([output, responses], probes, directions),
            )
    assert not networks.values.requires_grad


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("layers", [(), (0,), (-1,), (1, 3), (4,)])
def test_a_capture_keeps_the_chosen_layers_and_sites(layers, path):
    modules = random_cnns(5, 8)
    probes = torch.randn(3, 2, 12, 10, dtype=torch.float64)

    result = trace(batch_of(modules), {"input": probes}, Capture(layers=layers, site="both"), path)

    for row, module in enumerate(modules):
        output, hidden = module(probes)
        kept = [hidden[depth] for depth in layers if depth < len(hidden)]
        assert_close(result.output[row], output)
        assert (result.layer[row] >= 0).sum() == sum(pre.shape[1] for pre, _ in kept)
        if kept:
            expected = torch.cat([plain.moments([pair[::-1] for pair in kept]), plain.moments(kept)], -1)
            assert_close(result.hidden[row, : len(expected)], expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_the_numbers_of_the_cpu():
    networks, probes = batch_of(random_cnns(0, 16)), torch.randn(4, 2, 12, 10, dtype=torch.float64)
    on_cpu = trace(networks, {"input": probes}, Capture())
    on_gpu = trace(networks.to("cuda"), {"input": probes.cuda()}, Capture())
    assert_close(on_gpu.output.cpu(), on_cpu.output)
    assert_close(on_gpu.hidden.cpu(), on_cpu.hidden)


def test_a_response_too_large_for_half_precision_is_stored_as_it_is():
    module = plain.PlainCnn(
        CnnArchitecture(input_shape=(1, 2, 2), layers=[Conv(width=1, kernel=1, activation="none")], outputs=1)
    )
    result = trace(
        batch_of([module.load_flat([1e6, 0.0, 1.0, 0.0]).float()]),
        {"input": torch.ones(1, 1, 2, 2)},
        Capture(),
    )
    assert result.stored().hidden[0, 0, 0, 0] == 1e6


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"kernel": 9}, "too small"),
        ({"kernel": 3, "residual": 0}, "maps of its size"),
        ({"kernel": 1, "residual": 1}, "earlier"),
    ],
)
def test_an_impossible_architecture_is_refused(second, message):
    layers = [{"width": 2, "activation": "relu", **layer} for layer in ({"kernel": 1}, second)]
    with pytest.raises(InputError, match=message):
        parse(CnnArchitecture, {"input_shape": (1, 8, 8), "outputs": 2, "layers": layers})
