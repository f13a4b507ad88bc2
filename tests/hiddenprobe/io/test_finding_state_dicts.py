"""Which tensors are taken from a checkpoint, on disk or already loaded, and what the user is told."""

import argparse
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import hiddenprobe
from hiddenprobe import InputError
from hiddenprobe.api.networks import read
from hiddenprobe.networks.registry import parse_config
from tests.support.models import mlp, shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}
MODEL, OTHER = mlp(2, 3, 4), mlp(2, 3, 4)
STATE, OTHER_STATE = MODEL.state_dict(), OTHER.state_dict()
WEIGHTS = nn.utils.parameters_to_vector(MODEL.parameters()).detach().numpy()


def prefixed(prefix, state):
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


def training_state():
    model = mlp(2, 3, 4)
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimiser.step()
    return {
        "opt": optimiser.state_dict(),
        "lr_scheduler": {"weight": torch.ones(2, 2)},
        "rng_state": {"cpu": torch.get_rng_state(), "numpy": np.random.RandomState(0).get_state()},
        "metrics": {"val.loss": torch.tensor(0.5)},
        "args": argparse.Namespace(bias=True),
        "noise": torch.ones(3, 3),
    }


@pytest.fixture(params=["file", "loaded"])
def load(request, tmp_path):
    def load_content(content, **settings):
        if request.param == "file":
            torch.save(content, tmp_path / "a.pt")
            content = tmp_path / "a.pt"
        return read(content, "it", parse_config(TANH | settings))

    return load_content


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ({"upscaler": STATE, **training_state()}, {}),
        ({"run": {"best": ({"weights": STATE}, 3)}}, {}),
        ([STATE], {}),
        ({"model": STATE, **training_state()["opt"]}, {}),
        ({"net": MODEL, "epoch": 1}, {}),
        ({"last": STATE, "best": STATE}, {}),
        ({"net": {name: tensor.numpy() for name, tensor in STATE.items()}}, {}),
        ({"model": OTHER_STATE, "ema": {"module": STATE}}, {"state_key": "ema"}),
        ({"nets": [OTHER_STATE, STATE]}, {"state_key": "nets.1"}),
        ({"v1.0": [OTHER_STATE, STATE]}, {"state_key": "v1.0.-1"}),
        (prefixed("module.g", STATE) | prefixed("module.g2", OTHER_STATE), {"prefix": "g"}),
        (prefixed("module", STATE) | {"n_averaged": torch.tensor(2)}, {"prefix": "module."}),
        (STATE | {"aux.weight": torch.eye(2).to_sparse()}, {"ignore": "aux.*"}),
        (
            prefixed("g", STATE | {"a": torch.ones(1), "b": torch.ones(1)}),
            {"prefix": "g", "ignore": ["a", "g.b"]},
        ),
    ],
)
def test_the_state_dict_is_found_without_a_remark(load, content, settings):
    network = load(content, **settings)
    np.testing.assert_array_equal(network.weights, WEIGHTS)
    assert network.warnings == ()


@pytest.mark.parametrize(
    ("content", "settings", "remark"),
    [
        (
            {"ema": OTHER_STATE, "state_dict": STATE},
            {},
            "'state_dict' was taken, and not 'ema'; the setting 'state_key'",
        ),
        ({"model": STATE, "discriminator": OTHER_STATE}, {}, "not 'discriminator'"),
        ({"model": OTHER, "state_dict": STATE}, {}, "not 'model'"),
        ({"model": {"state_dict": STATE, "teacher": OTHER_STATE}}, {}, "not 'model.teacher'"),
        ({"params_ema": OTHER_STATE, "params": STATE}, {}, "'params' was taken"),
        (STATE, {"ignore": ["head.*"]}, "'head.*' in 'ignore' matches no tensor"),
    ],
)
def test_a_choice_is_told(load, content, settings, remark):
    network = load(content, **settings)
    np.testing.assert_array_equal(network.weights, WEIGHTS)
    assert [remark in told for told in network.warnings] == [True]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ({"generator": STATE, "critic": OTHER_STATE}, {}, "'generator', 'critic'.*'state_key'"),
        ([STATE, OTHER_STATE], {}, "'0', '1'.*'state_key'"),
        ({"net": STATE}, {"state_key": "ema"}, "no entry 'ema'.*can be 'net'"),
        ({"net": STATE, "epoch": 1}, {"state_key": "epoch"}, "'epoch' holds no state dict.*can be 'net'"),
        (STATE, {"state_key": "net"}, "needs no 'state_key'.*'prefix'"),
        (prefixed("actor", STATE), {"prefix": "act"}, "'prefix'.*submodules are 'actor'"),
        (STATE, {"ignore": "*"}, "'ignore' leaves none"),
        (training_state()["opt"], {}, "optimiser"),
        (STATE | {"mask": torch.eye(2).to_sparse()}, {}, "cannot read 'mask'.*'ignore'"),
    ],
)
def test_a_refusal_says_what_would_help(load, content, settings, message):
    with pytest.raises(InputError, match=message):
        load(content, **settings)


def test_a_checkpoint_that_contains_itself_is_searched_once(load):
    shared = [{}]
    for _ in range(10):
        shared = [shared] * 50
    content = {"net": STATE, "shared": shared}
    content["itself"] = content
    np.testing.assert_array_equal(load(content).weights, WEIGHTS)


def test_a_predictors_choices_yield_to_a_checkpoint_that_needs_none():
    models, labels = shifted_mlps(8)
    states = [prefixed("g", model.state_dict()) | {"g.step": torch.ones(1)} for model in models]
    contents = [{"model": STATE, "ema": state} for state in states]
    choices = {"state_key": "ema", "prefix": "g", "ignore": "step"}
    with warnings.catch_warnings(action="error"):
        predictor = hiddenprobe.fit(contents, labels, TANH | choices, method="statnn", width=4, epochs=1)
        assert predictor(contents[0]) == predictor(states[0]) == predictor(models[0])
    with pytest.warns(UserWarning, match=r"no entry 'ema'.*'net' was taken \(2\): network 0, network 1"):
        predictor.predict([{"net": states[0]}] * 2)
    with pytest.warns(UserWarning, match="no 'g', the predictor's 'prefix'"):
        predictor(prefixed("critic", models[0].state_dict()))
    with pytest.raises(InputError, match="no entry 'ema'"):
        predictor({"model": states[0], "averaged": states[1]})
    with pytest.raises(InputError, match="submodules are"):
        predictor(models[0], prefix="g")
