"""Redrawing a field from its hidden responses, and `render`, which asks for the pixels."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.probing.hiddenprobe.redraw import redraw
from hiddenprobe.methods.probing.picture import PictureReader, orientations
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.mlp.architecture import Dense, MlpArchitecture
from hiddenprobe.networks.forward import trace
from hiddenprobe.training import trainer
from hiddenprobe.training.loading import load_networks
from hiddenprobe.zoo.builders import inrs
from hiddenprobe.zoo.builders.data import load_data
from hiddenprobe.zoo.builders.settings import InrBuild
from tests.support.plain import PlainMlp, plain_module
from tests.support.zoos import batch_of, info_of, padded_table, written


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


def test_only_networks_of_up_to_three_inputs_have_a_picture():
    line, flat, solid, beyond = (info_of([mlp((4, "relu"), inputs=inputs)]) for inputs in (1, 2, 3, 4))
    with pytest.raises(InputError, match="not MLPs on 2-D points"):
        build_model(resolve_method("render", {}), solid)
    with pytest.raises(InputError, match="set 'picture: 0'"):
        build_model(resolve_method("hiddenprobe", {"picture": 8}), beyond)
    with pytest.raises(InputError, match="the limit is 262,144"):
        build_model(resolve_method("hiddenprobe", {"picture": 65}), solid)
    with pytest.raises(InputError, match="'symmetries' turns the redrawn picture"):
        resolve_method("hiddenprobe", {"symmetries": "flips"})

    def draws(zoo, **settings):
        model = build_model(resolve_method("hiddenprobe", settings, zoo=zoo.traits), zoo)
        return any(isinstance(layer, PictureReader) for layer in model.modules())

    assert all(map(draws, (line, flat, solid)))
    assert not any([draws(beyond), draws(flat, layers=[0]), draws(flat, picture=0)])


def default_for(modules, **settings):
    zoo = info_of(modules)
    return resolve_method("hiddenprobe", {"size": "small", **settings}, zoo=zoo.traits), zoo


@pytest.mark.parametrize("axes", [1, 2, 3])
@torch.no_grad()
def test_the_picture_is_the_networks_output_on_a_grid(axes):
    torch.manual_seed(axes)
    modules = [mlp((6, "sine"), (5, "tanh"), inputs=axes, frequency=3) for _ in range(2)]
    model = build_model(*default_for(modules, picture=5, generator="direct")).double()
    grid = torch.stack(torch.meshgrid(*[torch.linspace(-1, 1, 5).double()] * axes, indexing="ij"), -1)
    expected = torch.stack([module(grid.view(-1, axes))[0].T.view(3, *[5] * axes) for module in modules])
    assert_close(model.precompute(batch_of(modules)), expected, atol=5e-3, rtol=0)


def test_the_symmetries_are_the_flips_and_the_quarter_turns():
    def orders(axes, symmetries):
        return {tuple(order) for order in orientations(3, axes, symmetries).tolist()}

    square = np.arange(9).reshape(3, 3)
    flips = [square, square[::-1], square[:, ::-1], square[::-1, ::-1]]
    assert orders(2, "none") == {tuple(square.flat)}
    assert orders(2, "flips") == {tuple(flip.flat) for flip in flips}
    assert orders(2, "all") == {tuple(np.rot90(flip).flat) for flip in flips} | orders(2, "flips")
    assert [len(orders(axes, "all")) for axes in (1, 3)] == [2, 48]


def test_a_picture_is_turned_only_in_training():
    torch.manual_seed(0)
    modules = [mlp((6, "sine"))] * 64
    model, seen = build_model(*default_for(modules, picture=4, symmetries="all")).double(), []
    model.readout.picture.reader.register_forward_pre_hook(lambda _, values: seen.append(values[0]))
    for is_training in (False, True):
        model.train(is_training)(batch_of(modules))
    upright, turned = (values.round(decimals=6).unique(dim=0) for values in seen)
    assert (len(upright), len(turned)) == (1, 8)
    assert_close(turned.sort(2).values, upright.sort(2).values.expand(8, -1, -1))


@pytest.mark.parametrize("axes", [2, 3])
def test_fixed_probes_draw_each_picture_once_and_give_the_same_fit(axes, tmp_path, monkeypatch):
    torch.manual_seed(0)
    modules, drawn = [mlp((4, "sine"), inputs=axes) for _ in range(8)], []
    method, zoo = default_for(modules, picture=5, generator="fixed", epochs=3, batch_size=4)
    split = load_networks(
        written(padded_table(modules, np.arange(8.0)), tmp_path, "train"), torch.device("cpu")
    )

    def counted(traced, grid):
        drawn[-1] += len(traced.output)
        return redraw(traced, grid)

    monkeypatch.setattr("hiddenprobe.methods.probing.hiddenprobe.redraw.redraw", counted)
    losses = []
    for room in (2**30, 0):
        monkeypatch.setattr("hiddenprobe.training.data.MAX_PRECOMPUTED_BYTES", room)
        drawn.append(0)
        history = trainer.fit(trainer.new_predictor(method, zoo, None, 0), split, split, 0)
        losses.append([row["train_loss"] for row in history.curve])
    assert drawn[0] <= 2 * (8 + 1) < 2 * 3 * 8 <= drawn[1]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
