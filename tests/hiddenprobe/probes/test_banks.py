"""Learned and fixed probe banks."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.probes import fixed, given
from hiddenprobe.probes.learned import ImageGenerator, PyramidProbes
from tests.support.zoos import random_cnns

CNN = random_cnns(0, 1)[0].architecture


@pytest.mark.parametrize("shape", [(1, 32, 32), (3, 8, 8), (1, 28, 28), (2, 3, 5)])
def test_the_generators_shortcut_equals_running_every_code(shape):
    generator = ImageGenerator((40, *shape)).double()
    ours = generator()
    expected = generator.layers(generator.codes[:, :, None, None]).tanh()[:, :, : shape[1], : shape[2]]
    assert ours.shape == (40, *shape)
    assert_close(ours, expected)
    tensors = list(generator.parameters())
    assert_close(
        torch.autograd.grad(ours.sin().sum(), tensors), torch.autograd.grad(expected.sin().sum(), tensors)
    )


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 8, 13)])
def test_pyramid_probes_start_smooth_and_can_become_any_image(shape):
    torch.manual_seed(0)
    probes = PyramidProbes((16, *shape))
    start = probes()
    assert start.diff().std() < 0.8 * start.std()  # for white noise the ratio is 1.4
    target = torch.rand(16, *shape) - 0.5
    probes.pixels.data = target.atanh() - start.detach().atanh()
    assert_close(probes(), target, rtol=0, atol=1e-4)


def test_a_stored_bank_keeps_its_routes_in_order():
    bank = {"z": np.ones((2, 3), np.float32), "a": np.arange(8, dtype=np.float32).reshape(1, 2, 4)}
    loaded = fixed.from_bytes(fixed.to_bytes(bank))
    assert list(loaded) == ["z", "a"]
    np.testing.assert_equal(loaded, bank)


def test_a_file_is_used_as_it_is_at_any_image_size(tmp_path):
    probes = np.asfortranarray(np.random.default_rng(0).normal(size=(3, 2, 20, 20)))
    np.save(tmp_path / "p.npy", probes)
    np.testing.assert_equal(given.file_bank(CNN, tmp_path / "p.npy")["input"], probes.astype(np.float32))


@pytest.mark.parametrize(
    ("probes", "message"),
    [
        (np.zeros((4, 3, 12, 10)), r"take \(N, 2, 12, 10\)"),
        (np.zeros((0, 2, 12, 10)), "probes.file"),
        (np.full((4, 2, 12, 10), np.nan), "not finite"),
        (np.array([["a"]]), "real numbers"),
        (np.array([[{}]], object), "cannot read"),
    ],
)
def test_a_bad_probe_file_is_refused(tmp_path, probes, message):
    np.save(tmp_path / "p.npy", probes)
    with pytest.raises(InputError, match=message):
        given.file_bank(CNN, tmp_path / "p.npy")


def test_a_grid_is_refused_for_images():
    with pytest.raises(InputError, match="vector inputs"):
        fixed.grid_bank(CNN, 16)


def test_smooth_images_keep_their_range_and_survive_pooling_as_noise_does_not():
    smooth, noise = (fixed.random_bank(CNN, 64, 0, (0, 4), is_smooth)["input"] for is_smooth in (True, False))
    assert smooth.shape == noise.shape
    assert 0 <= smooth.min() < 0.1 < 3.9 < smooth.max() <= 4
    assert smooth.mean((2, 3)).std() > 4 * noise.mean((2, 3)).std()
