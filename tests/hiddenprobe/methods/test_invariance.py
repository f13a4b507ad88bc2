"""What every probing method must and must not react to."""

import copy

import pytest
import torch
from torch.testing import assert_close

from benchmarks.tables import trace_table
from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import has_cached_form, resolve_method
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.training.loading import load_traces
from hiddenprobe.training.optimiser import Optimiser
from tests.support.zoos import (
    batch_of,
    info_of,
    padded_table,
    permuted,
    random_cnns,
    random_mlps,
    random_transformers,
    written,
)

DRAW = {"mlp": random_mlps, "cnn": random_cnns, "transformer": random_transformers}
CASES = [
    (name, DRAW[family])
    for name, settings_class in METHODS.items()
    for family in settings_class.families or DRAW
    if family in DRAW and issubclass(settings_class, ProbingSettings)
]
every_method = pytest.mark.parametrize(("name", "draw"), CASES)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def small(name, modules, **shared):
    return resolve_method(name, {"size": "small"}, {"probes": 4, **shared}, zoo=info_of(modules).traits)


@torch.no_grad()
def model_for(name, modules, bank=None, **shared):
    torch.manual_seed(0)
    model = build_model(small(name, modules, **shared), info_of(modules), bank).double().eval()
    for tensor in model.parameters():  # some maps start at zero, which would hide all that comes before them
        tensor += 0.05 * torch.randn_like(tensor)
    return model


@every_method
def test_reordering_neurons_changes_nothing_and_changing_a_weight_does(name, draw):
    modules = draw(0, 6, residuals=False)
    model = model_for(name, modules)
    reordered = [permuted(module) for module in modules]
    changed = copy.deepcopy(modules)
    for module in changed:
        next(module.parameters()).data.mul_(-2)
    before = model(batch_of(modules))

    assert any((a.flat() != b.flat()).any() for a, b in zip(modules, reordered, strict=True))
    assert_close(model(batch_of(reordered)), before, rtol=0, atol=1e-9)
    assert (model(batch_of(changed)) - before).abs().max() > 1e-7


@every_method
def test_padding_and_batch_mates_change_nothing(name, draw):
    modules = draw(1, 10)
    model = model_for(name, modules)
    alone = torch.cat([model(batch_of([module], 1)) for module in modules])
    for max_waste in (1, 2, 1000):
        assert_close(model(batch_of(modules, max_waste)), alone, rtol=0, atol=1e-11)
    assert_close(model(batch_of(modules[::-3])), alone.flip(0)[::3], rtol=0, atol=1e-11)


@every_method
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("meta", "float32"),
        pytest.param("cuda", "float32", marks=needs_cuda),
        pytest.param("cuda", "bfloat16", marks=needs_cuda),
    ],
)
def test_a_training_step_stays_on_its_device(name, draw, device, precision):
    # On "meta", mixing in a CPU tensor fails, and so does reading any value back to the host.
    modules = draw(2, 6)
    predictor = Predictor(small(name, modules, precision=precision), info_of(modules)).to(device)
    optimiser = Optimiser(predictor, 10)

    loss = predictor(batch_of(modules).to(torch.float32).to(device), torch.rand(6, device=device))
    loss.backward()

    assert loss.device.type == device
    assert {tensor.grad.device.type for tensor in predictor.parameters() if tensor.grad is not None} == {
        device
    }
    optimiser.step()


def test_the_default_readout_takes_networks_deeper_and_wider_than_its_zoo():
    modules = sorted(random_cnns(3, 20), key=lambda module: sum(module.architecture.widths))
    assert len(modules[-1].layers) > len(modules[0].layers)
    assert model_for("hiddenprobe", modules[:1])(batch_of(modules[-1:])).isfinite().all()


def test_hiddenprobe_sees_a_neuron_that_the_outputs_hide():
    modules = random_cnns(4, 1)
    modules[0].head.weight.data[:, 0] = 0
    changed = copy.deepcopy(modules)
    changed[0].layers[-1].bias.data[0] += 1
    gaps = {
        name: (
            model_for(name, modules)(batch_of(modules)) - model_for(name, modules)(batch_of(changed))
        ).abs()
        for name in ("hiddenprobe", "probegen")
    }
    assert gaps["probegen"] < 1e-12
    assert gaps["hiddenprobe"] > 1e-5


@pytest.mark.parametrize(("name", "draw"), [case for case in CASES if has_cached_form(METHODS[case[0]])])
def test_a_readout_gives_the_same_on_cached_traces_as_on_networks(tmp_path, name, draw):
    modules = draw(5, 6)
    bank = random_bank(modules[0].architecture, 4, 0)
    model = model_for(f"{name}-cached", modules, bank).float()
    routes = {route: torch.tensor(probes) for route, probes in bank.items()}
    files = written(
        trace_table(padded_table(modules, [0] * 6), routes, model.capture), tmp_path, "t", file_count=2
    )
    (cached,) = load_traces(files, model.capture, torch.device("cpu")).batches(6)
    assert_close(model(cached), model(batch_of(modules).to(torch.float32)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "draw"), [case for case in CASES if case[0].startswith("hiddenprobe")])
@pytest.mark.parametrize("layers", [(0,), (1,), (-1,), (0, -1)])
def test_the_observed_layers_are_a_setting(name, draw, layers):
    modules = draw(6, 8)
    model = model_for(name, modules, layers=layers)
    alone = torch.cat([model(batch_of([module])) for module in modules])
    assert_close(model(batch_of(modules)), alone, rtol=0, atol=1e-11)
    assert (alone - model_for(name, modules)(batch_of(modules))).abs().max() > 1e-6


@every_method
def test_a_bfloat16_step_is_near_the_float32_one(name, draw):
    modules, losses = draw(7, 4), []
    for precision in ("float32", "bfloat16"):
        torch.manual_seed(0)
        # Past 33 probes, images are generated another way.
        predictor = Predictor(
            small(name, modules, precision=precision, loss="mse", probes=34), info_of(modules)
        )
        losses.append(predictor(batch_of(modules).to(torch.float32), torch.full((4,), 3.0)))
        losses[-1].backward()
        assert all(
            tensor.grad.isfinite().all() for tensor in predictor.parameters() if tensor.grad is not None
        )
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.05
