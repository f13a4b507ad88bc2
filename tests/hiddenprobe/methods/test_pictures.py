"""Redrawing an INR from its hidden responses, and `render`, which asks for the pixels."""

import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.probing.hiddenprobe.redraw import redraw
from hiddenprobe.methods.probing.picture import PictureReader
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.mlp.architecture import Dense, MlpArchitecture
from hiddenprobe.networks.forward import trace
from hiddenprobe.zoo.builders import inrs
from hiddenprobe.zoo.builders.data import load_data
from hiddenprobe.zoo.builders.settings import InrBuild
from tests.support.plain import PlainMlp, plain_module
from tests.support.zoos import batch_of, info_of


def points(count, seed, dtype=torch.float64):
    return 2 * torch.rand(count, 2, generator=torch.Generator().manual_seed(seed), dtype=dtype) - 1


def mlp(*layers, inputs=2, frequency=8):
    dense = [Dense(width=width, activation=activation) for width, activation in layers]
    network = MlpArchitecture(
        input_shape=(inputs,), layers=dense, outputs=3, frequency=frequency, output_shift=0.5
    )
    return PlainMlp(network).double()


@torch.no_grad()
def errors(modules, probes, elsewhere, capture):
    """Return each network's error away from the probes, in standard deviations of its picture."""
    traced = trace(batch_of(modules).to(probes.dtype), {"input": probes}, capture)
    traced = traced.stored() if capture.dtype == "float16" else traced
    truth = torch.stack([module(elsewhere)[0] for module in modules])
    return (redraw(traced, elsewhere).mT - truth).square().mean((1, 2)).sqrt() / truth.std(1).mean(1)


def test_mixed_networks_are_redrawn_away_from_the_probes():
    torch.manual_seed(0)
    shapes = [[(6, "sine"), (5, "sine")], [(7, "tanh")], [(4, "sine"), (8, "gelu"), (3, "none")]]
    modules = [mlp(*layers) for layers in (*shapes, [(5, "relu"), (4, "sine")], shapes[0])]
    modules[3].layers[0].bias.data[0] = -10  # a dead neuron
    exact = Capture(site="pre", dtype="float32")
    assert errors(modules, points(64, 0), points(500, 1), exact).max() < 0.02


def test_a_fitted_siren_needs_more_probes_than_a_layer_has_neurons_and_only_half_precision():
    members = inrs.train(
        InrBuild(name="x", image_size=28, steps=40), load_data(None, 28), range(4), torch.device("cpu")
    )
    modules = [plain_module(record.architecture).load_flat(record.weights) for record in members]
    few, enough = (
        errors(modules, points(count, 0, torch.float32), points(500, 1, torch.float32), Capture(site="pre"))
        for count in (16, 48)
    )
    assert few.min() > 0.3
    assert enough.max() < 0.03


@torch.no_grad()
def test_too_few_probes_still_give_their_own_outputs():
    torch.manual_seed(1)
    module, probes = mlp((16, "sine"), (16, "sine")), points(5, 0)
    traced = trace(batch_of([module]), {"input": probes}, Capture(site="pre"))
    assert_close(redraw(traced, probes).mT, traced.output, rtol=0, atol=1e-4)


@torch.no_grad()
def test_the_reader_takes_each_colour_row_by_row():
    reader, pictures = PictureReader(3, 11, 4, 8).eval(), torch.randn(5, 3, 11, 11)
    expected = reader.head(reader.layers(pictures).permute(0, 2, 3, 1).flatten(1))
    assert_close(reader(pictures.flatten(2)), expected)


@pytest.mark.parametrize(("count", "side"), [(128, 11), (784, 28), (4, 2)])
def test_render_draws_the_largest_grid_that_fits_and_never_moves_it(count, side):
    model = build_model(resolve_method("render", {"probes": count}), info_of([mlp((4, "sine"))]))
    axis = torch.linspace(-1, 1, side)
    assert_close(model.probes()["input"], torch.cartesian_prod(axis, axis))
    assert not list(model.probes.parameters())


def test_only_networks_on_the_plane_have_a_picture():
    flat, solid = (info_of([mlp((4, "relu"), inputs=inputs)]) for inputs in (2, 3))
    with pytest.raises(InputError, match="not MLPs on 2-D points"):
        build_model(resolve_method("render", {}), solid)
    with pytest.raises(InputError, match="set 'picture: 0'"):
        build_model(resolve_method("hiddenprobe", {"picture": 8}), solid)

    def draws(zoo, **settings):
        model = build_model(resolve_method("hiddenprobe", settings, zoo=zoo.traits), zoo)
        return any(isinstance(layer, PictureReader) for layer in model.modules())

    assert draws(flat)
    assert not any([draws(solid), draws(flat, layers=[0]), draws(flat, picture=0)])
