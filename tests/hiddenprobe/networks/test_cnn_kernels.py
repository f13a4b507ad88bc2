"""The Triton kernels against ordinary modules: on a GPU if there is one, and otherwise in the interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.networks.architecture_table import NeedsPlainPath
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, Conv
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.resident import as_resident
from tests.support import plain
from tests.support.commands import REPOSITORY
from tests.support.zoos import batch_of, random_cnns

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def cnn(*layers, inputs=2):
    """A layer is (width, kernel, stride, padding, activation, residual)."""
    convolutions = [Conv(**dict(zip(Conv.model_fields, layer, strict=False))) for layer in layers]
    return plain.PlainCnn(
        CnnArchitecture(input_shape=(inputs, 12, 10), layers=convolutions, outputs=3)
    ).double()


def assert_equals_modules(modules, capture, shape, tolerance=2e-5):
    images = (torch.rand(shape, dtype=torch.float64) * 2 - 1).requires_grad_()
    ours = images.detach().float().to(DEVICE).requires_grad_()
    with exact_float32():
        result = trace(as_resident(batch_of(modules).to(torch.float32).to(DEVICE)), {"input": ours}, capture)
        pairs = []
        for row, module in enumerate(modules):
            output, hidden = plain.responses(module, images, capture)
            pairs += [(result.output[row], output), (result.hidden[row, : len(hidden)], hidden)]
            assert not result.hidden[row, len(hidden) :].any()
        weights = [torch.randn_like(expected) for _, expected in pairs]
        for side in zip(*pairs, strict=True):
            sum(
                (tensor * weight.to(tensor)).sum() for tensor, weight in zip(side, weights, strict=True)
            ).backward()
    for actual, expected in [*pairs, (ours.grad, images.grad)]:
        assert (actual.cpu() - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(
    "capture",
    [Capture(), Capture(site="pre", layers=(0, -2)), Capture(site="both", layers=(1,)), Capture(layers=())],
    ids=lambda capture: f"{capture.site} {capture.layers}",
)
def test_a_random_mix_gives_each_modules_responses_and_gradient(capture):
    seed = len(capture.site) + len(capture.layers or "")
    assert_equals_modules(random_cnns(seed, 4), capture, (1, 2, 12, 10))


def test_every_activation_and_residuals_between_unequal_widths():
    torch.manual_seed(0)
    first = cnn(
        (5, 3, 1, 1, "sine"), (18, 1, 1, 0, "gelu", 0), (3, 1, 1, 0, "sigmoid", 1), (6, 1, 1, 0, "none", 0)
    )
    second = cnn((2, 1, 1, 0, "leaky_relu"), (4, 1, 1, 0, "tanh"), (4, 1, 1, 0, "relu", 0))
    assert_equals_modules([first, second], Capture(), (2, 2, 3, 4))


def test_strides_that_skip_pixels_or_leave_phases_without_a_tap():
    torch.manual_seed(0)
    shapes = [(3, 2, 0), (4, 3, 2), (1, 2, 0), (2, 4, 3)]
    modules = [cnn((3, *shape, "tanh"), (2, 3, 2, 1, "gelu")) for shape in shapes]
    assert_equals_modules(modules, Capture(layers=(0,)), (2, 2, 12, 10))


def test_maps_of_more_pixels_than_one_program_has():
    torch.manual_seed(0)
    assert_equals_modules([cnn((2, 2, 2, 0, "tanh"), (2, 1, 1, 0, "relu"))], Capture(), (5, 2, 12, 10))


@pytest.mark.parametrize("site", ["both", "pre"])
def test_grid_statistics_of_large_maps_and_of_maps_whose_cells_overlap(site):
    torch.manual_seed(0)
    module = cnn((3, 3, 1, 1, "tanh"), (5, 3, 2, 0, "gelu"))
    layers = None if site == "both" else (0,)
    assert_equals_modules([module], Capture(site=site, reduce="cells", layers=layers), (1, 2, 7, 6), 1e-4)


def test_tanh_keeps_the_digits_of_tiny_responses():
    torch.manual_seed(0)
    module = cnn((4, 1, 1, 0, "tanh"))
    module.layers[0].weight.data *= 1e-6
    module.layers[0].bias.data *= 1e-6
    images = torch.rand(2, 2, 2, 2)
    with exact_float32():
        batch = as_resident(batch_of([module]).to(torch.float32).to(DEVICE))
        means = trace(batch, {"input": images.to(DEVICE)}, Capture()).hidden[0, :, :, 0].cpu()
    expected = module.layers[0](images.double()).tanh().mean((2, 3)).T
    assert (means - expected).norm() < 1e-6 * expected.norm()


def test_a_layer_that_is_too_wide_is_left_to_the_plain_path():
    batch = as_resident(batch_of([cnn((129, 1, 1, 0, "relu"))]).to(torch.float32))
    with pytest.raises(NeedsPlainPath, match="more than 128 channels"):
        trace(batch, {"input": torch.zeros(1, 2, 2, 2)}, Capture())


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_ahead_of_time_to_tensor_cores_and_wide_copies(capability, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.support.ahead_of_time", str(capability), str(tmp_path)]
    subprocess.run(command, cwd=REPOSITORY, env=environment, check=True)
    ptx = {file.stem: file.read_text() for file in tmp_path.glob("*.ptx")}
    kernels = {name.partition("-")[0] for name in ptx}
    assert kernels == {"pack_weights", "forward_depth", "backward_depth", "summarise", "spread_gradient"}
    for name, text in ptx.items():
        assert f".target sm_{capability}" in text
        if "_depth" in name:
            assert ("wgmma" if capability == 90 else "mma.sync") in text, name
            assert "cp.async.cg.shared.global" in text, name  # only 16-byte copies can bypass L1
