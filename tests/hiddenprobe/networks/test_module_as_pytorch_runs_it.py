"""A user's model runs as PyTorch would run it, or the user is told."""

import json
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import hiddenprobe
from hiddenprobe.api.networks import read
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.batches import batch_of
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module import module_tracing, observed_layers
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import parse_config

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::FutureWarning")
MLP = {"family": "mlp", "activation": "relu"}


class Model(nn.Module):
    """Modules, parameters and buffers by name, and a function that runs them."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, x):
        return self.run(self, x)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def mlp(wrap=lambda layer: layer):
    return nn.Sequential(wrap(nn.Linear(4, 6)), nn.ReLU(), nn.Linear(6, 3))


def architecture_of(factory, *shape, **settings):
    return {
        "family": "module",
        "factory": module_tracing.name_of(factory),
        "input_shape": shape or (4,),
        **settings,
    }


def assert_runs_as(architecture, models, shape=(4,)):
    """The models' state dicts, as one batch, give the models' own outputs."""
    probes, config = torch.randn(5, *shape), parse_config(architecture)
    networks = batch_of([read(model.state_dict(), "it", config) for model in models])
    expected = torch.stack([model.eval()(probes).flatten(1) for model in models])
    assert_close(trace(networks, {"input": probes}, Capture()).output, expected, rtol=1e-4, atol=1e-5)


def channel_means(output, axis):
    return output.movedim(axis, 0)[..., None].flatten(2).mean(2)


def fit(factory, architecture=None, method="probegen", **settings):
    networks, architecture = [factory() for _ in range(6)], architecture or architecture_of(factory)
    return hiddenprobe.fit(
        networks, range(6), architecture, method=method, size="small", epochs=1, **settings
    )


TYPED = {
    "large integers": lambda: Model(
        lambda model, x: model.body(x * (model.key % 7)), key=torch.randint(-(2**62), 2**62, (4,)), body=mlp()
    ),
    "an integer parameter": lambda: Model(
        lambda model, x: model.body(x[:, model.order]),
        order=nn.Parameter(torch.randperm(4), False),
        body=mlp(),
    ),
    "a mask of infinities": lambda: Model(
        lambda model, x: (model.body(x) + model.mask).softmax(1),
        mask=torch.tensor([0.5, -torch.inf, 0])[torch.randperm(3)],
        body=mlp(),
    ),
    "a mask of booleans": lambda: Model(
        lambda model, x: model.body(x.masked_fill(~model.mask, 0)), mask=torch.rand(4) > 0.5, body=mlp()
    ),
    "complex weights": lambda: Model(
        lambda model, x: model.body(torch.fft.irfft(model.mix(torch.fft.rfft(x)))),
        mix=nn.Linear(3, 3, dtype=torch.cfloat),
        body=mlp(),
    ),
}


@pytest.mark.parametrize("name", TYPED)
def test_tensors_keep_their_types_through_a_saved_predictor(name, tmp_path):
    factory = TYPED[name]
    models = [factory() for _ in range(3)]
    assert_runs_as(architecture_of(factory), models)
    predictor = fit(factory, method="hiddenprobe")
    predictor.save(tmp_path)
    with warnings.catch_warnings(action="ignore"):  # of unfamiliar networks
        loaded = hiddenprobe.load_predictor(tmp_path, factory=factory).predict(models).values
        np.testing.assert_array_equal(loaded, predictor.predict(models).values)


@pytest.mark.parametrize("name", ["0.weight", "1.running_var"])
def test_an_infinite_weight_or_statistic_is_still_a_diverged_run(name):
    def factory():
        return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))

    state = factory().state_dict()
    state[name][0] = torch.inf
    with pytest.raises(InputError, match="infinite"):
        read(state, "it", parse_config(architecture_of(factory)))


def test_complex_numbers_are_refused_where_the_network_is_real():
    state = {name: tensor.cfloat() for name, tensor in mlp().state_dict().items()}
    for architecture in (MLP, architecture_of(mlp)):
        with pytest.raises(InputError, match="complex"):
            read(state, "it", parse_config(architecture))


FORMS = {
    "plain": lambda layer: layer,
    "old weight norm": nn.utils.weight_norm,
    "weight norm": parametrizations.weight_norm,
    "old spectral norm": nn.utils.spectral_norm,
    "spectral norm": parametrizations.spectral_norm,
    "pruning": lambda layer: prune.l1_unstructured(prune.l1_unstructured(layer, "weight", 0.5), "bias", 0.5),
}


def trained(form):
    model = mlp(FORMS[form])
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model(torch.zeros(1, 4))  # a spectral norm updates its vectors
    return model


@pytest.mark.parametrize("saved", FORMS)
@pytest.mark.parametrize("built", [*FORMS, "the family mlp"])
def test_any_form_of_a_weight_loads_into_any_model_that_can_hold_it(saved, built):
    models = [trained(saved) for _ in range(2)]
    architecture = MLP if built == "the family mlp" else architecture_of(partial(mlp, FORMS[built]))
    if "spectral" in built and "spectral" not in saved:
        with pytest.raises(InputError, match=r"no place for '0\.weight'"):
            assert_runs_as(architecture, models)
    else:
        assert_runs_as(architecture, models)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.spectral_norm,
        partial(nn.utils.weight_norm, dim=None),
        partial(parametrizations.weight_norm, dim=1),
        lambda layer: prune.random_unstructured(nn.utils.weight_norm(layer), "weight_v", 0.2),
    ],
)
def test_forms_fold_along_their_own_axes_and_within_each_other(wrap):
    def factory(wrap=lambda layer: layer):
        return nn.Sequential(wrap(nn.ConvTranspose1d(3, 3, 2)), nn.Flatten())

    models = [factory(wrap) for _ in range(2)]
    for model in models * 3:
        model(torch.zeros(1, 3, 4))
    assert_runs_as(architecture_of(factory, 3, 4), models, (3, 4))


def test_dropout_that_stays_on_is_named_with_its_layer():
    def factory():
        noisy = Model(lambda model, x: functional.dropout(model.fc(x), 0.5), fc=nn.Linear(4, 4))
        return nn.Sequential(noisy, nn.Dropout(), mlp())

    with pytest.warns(UserWarning, match="The cause is dropout that stays on in '0'. "):
        fit(factory)
    with pytest.warns(UserWarning, match="The cause is torch.randn_like in its own forward"):
        hiddenprobe.trace(
            Model(lambda model, x: model.body(x + torch.randn_like(x)), body=mlp()), torch.randn(3, 4)
        )


@pytest.mark.parametrize("kind", ["buffer", "attribute"])
def test_a_random_tensor_that_the_state_dict_lacks_is_named_and_a_constant_one_is_not(kind):
    def factory(make):
        inner = Model(lambda model, x: model.body(x @ model.basis), body=mlp(nn.utils.weight_norm))
        if kind == "buffer":
            inner.register_buffer("basis", make(4, 4), persistent=False)
        else:
            inner.basis = make(4, 4)
        return nn.Sequential(inner)

    with pytest.warns(UserWarning, match="draws '0.basis' at random"):
        fit(partial(factory, torch.randn))
    assert fit(partial(factory, torch.eye)).classes is None


class Conv1D(nn.Module):
    """A linear layer as GPT-2 writes it."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.randn(inputs, outputs)),
            nn.Parameter(torch.randn(outputs)),
        )

    def forward(self, x):
        return x @ self.weight + self.bias


def recurrent():
    return Model(
        lambda model, x: model.head(model.norm(model.dense(model.rnn(x)[0]))[:, -1]),
        rnn=nn.GRU(4, 4, batch_first=True),
        dense=Conv1D(4, 4),
        norm=nn.LayerNorm((4, 4)),
        head=parametrizations.weight_norm(nn.Linear(4, 2)),
    )


def test_the_default_layers_are_all_that_own_a_matrix_and_a_trace_names_them():
    model, probes = recurrent(), torch.randn(4, 4, 4)  # no axis can be told by its length
    result, states = hiddenprobe.trace(model, probes), model.rnn(probes)[0]
    assert result.layer_names == ["rnn", "dense", "head"]
    expected = [channel_means(states, 2), channel_means(model.dense(states), 2), model(probes).T]
    assert_close(result.hidden[0, :, :, 0], torch.cat(expected))


def test_a_recurrent_layer_passes_gradients_on_any_device_and_drops_nothing():
    def factory():
        return Model(
            lambda model, x: model.rnn(x)[0][:, -1], rnn=nn.LSTM(4, 3, 2, dropout=0.5, batch_first=True)
        )

    architecture = architecture_of(factory, 5, 4)
    assert_runs_as(architecture, [factory() for _ in range(2)], (5, 4))
    assert module_tracing.cpu_instance(architecture["factory"], "{}").rnn.training  # as cuDNN demands
    assert fit(factory, architecture, device="cuda" if torch.cuda.is_available() else "cpu").classes is None


def test_layers_that_cannot_be_observed_are_named():
    model = Model(
        lambda model, x: model.body(
            functional.linear(x, model.borrowed.weight) + model.table(torch.tensor(0))
        ),
        body=mlp(),
        borrowed=nn.Linear(4, 4),
        table=nn.Embedding(2, 4),
        spare=nn.Linear(1, 1),
    )
    with pytest.warns(UserWarning, match="not observed.*borrowed, table, spare"):
        assert hiddenprobe.trace(model, torch.randn(3, 4)).layer_names == ["body.0", "body.2"]


def permuting(*order):
    return Model(lambda model, x: x.permute(order))


BLOCKS = {
    "channels last": (lambda: nn.Sequential(permuting(0, 2, 3, 1), nn.Linear(4, 4), nn.GELU()), 3),
    "moved last": (lambda: nn.Sequential(nn.Conv2d(4, 4, 1), permuting(0, 2, 3, 1), nn.LayerNorm(4)), 3),
    "moved back": (lambda: nn.Sequential(permuting(0, 2, 3, 1), nn.Linear(4, 4), permuting(0, 3, 1, 2)), 1),
    "one channel": (lambda: nn.Sequential(nn.Conv2d(4, 1, 1), nn.Tanh()), 1),
    "joined": (lambda: Model(lambda model, x: torch.cat([x, model.conv(x)], 1), conv=nn.Conv2d(4, 4, 1)), 1),
    "tokens": (lambda: nn.Sequential(nn.Conv2d(4, 4, 2, 2), nn.Flatten(2), permuting(0, 2, 1)), 2),
    "a sequence": (lambda: nn.Sequential(nn.Conv2d(4, 4, 2, 2), nn.Flatten(2)), 1),
    "a home-made convolution": (
        lambda: Model(
            lambda model, x: functional.conv1d(x[..., 0], model.kernel),
            kernel=nn.Parameter(torch.randn(4, 4, 1)),
        ),
        1,
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_channel_axis_is_found_when_all_axes_have_one_length(name):
    (make, axis), probes = BLOCKS[name], torch.randn(4, 4, 4, 4)
    model = nn.Sequential(make(), nn.Flatten())
    result = hiddenprobe.trace(model, probes, ["0"])
    assert_close(result.hidden[0, :, :, 0], channel_means(model[0](probes), axis))
    assert_close(result.output[0], model(probes))  # the search has put every weight back


def test_layers_takes_patterns_and_refuses_one_that_matches_nothing():
    model, probes = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), mlp()), torch.randn(3, 4)
    assert hiddenprobe.trace(model, probes, ["*.1", "1.[2]", "0.1"]).layer_names == ["0.1", "1.1", "1.2"]
    with pytest.raises(InputError, match=r"unknown layer '\*.attn'"):
        hiddenprobe.trace(model, probes, ["0", "*.attn"])


def test_a_predictor_keeps_the_layers_that_its_release_observed(tmp_path, monkeypatch):
    architecture, models = architecture_of(recurrent, 4, 4), [recurrent() for _ in range(2)]
    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        describe = observed_layers.describe
        patch.setattr(observed_layers, "describe", lambda *arguments: describe(*arguments[:4], 1))
        predictor = fit(recurrent, architecture, "hiddenprobe")
        expected = predictor.predict(models).values
        predictor.save(tmp_path)
    description = json.loads((tmp_path / "predictor.json").read_text())
    stored = description["zoo"]["largest"]
    assert stored.pop("tap_rules") == 1  # which that release did not store
    (tmp_path / "predictor.json").write_text(json.dumps(description))
    assert [point["layer"] for point in stored["taps"]] == ["head"]
    with warnings.catch_warnings(action="ignore"):
        loaded = hiddenprobe.load_predictor(tmp_path, factory=recurrent)
        np.testing.assert_array_equal(loaded.predict(models).values, expected)


def test_a_scripted_module_is_refused_by_name():
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match="TorchScript"):
        hiddenprobe.trace(torch.jit.script(mlp()), torch.randn(3, 4))


@pytest.mark.parametrize("method", ["hiddenprobe", "probegen", "vanilla", "hiddenprobe-cached"])
def test_probes_lie_in_the_input_range_and_a_fit_warns_when_they_miss_it(method, tmp_path):
    def factory():
        return Model(lambda model, x: model.body(x.clamp(10, 30) / 10), body=mlp())

    with pytest.warns(UserWarning, match="All probes get the same response.*input_range"):
        fit(factory, method=method)
    fit(factory, architecture_of(factory, input_range=[10, 30]), method).save(tmp_path)
    probes = hiddenprobe.load_predictor(tmp_path, factory=factory).probes["input"]
    assert 10 <= probes.min() < 18 < 22 < probes.max() <= 30


@pytest.mark.parametrize("bounds", [[1, 1], [2, 1], [0], 5, [0, float("inf")], "0 to 1"])
def test_an_impossible_input_range_is_refused(bounds):
    with pytest.raises(InputError, match="input_range"):
        parse_config(MLP | {"input_range": bounds})
