"""What callers really pass. Each call works, or raises InputError or RunError and names the cause."""

import enum
import random
import warnings
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy.stats import kendalltau
from torch import nn

import hiddenprobe
from hiddenprobe import InputError, RunError, recovery
from hiddenprobe.core.devices import cuda_fault
from tests.support.models import mlp, shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}
QUICK = {"method": "statnn", "width": 4, "epochs": 1}
MODELS, LABELS = shifted_mlps(12)
ODD_VALUES = [
    *(
        None,
        True,
        -1,
        0,
        3,
        0.5,
        -2.5,
        float("nan"),
        float("inf"),
        1j,
        "",
        "x",
        "~no-such-user/x",
        "a\0b",
        b"x",
    ),
    *([], [1], [[1, 2], [3]], ["a", "b"], (2, 3), {}, {"a": 1}, {1, 2}, object(), len, nn.ReLU, nn.ReLU()),
    *(np.int64(2), np.zeros(0), np.ones((3, 3)), torch.ones(3), torch.ones(2, 3), Path("absent"), Path()),
]
ODD_LABELS = [
    *(None, "", " ", "N/A", "?", "none", "a", "b", "A", "é", "e\u0301", "0", "1", "0.5", "1,5", True, False),
    *(
        0,
        1,
        0.25,
        -3,
        1e39,
        1e-40,
        1e300,
        10**400,
        float("nan"),
        float("inf"),
        Decimal("0.5"),
        Decimal("NaN"),
    ),
    *(np.float32(0.5), np.bool_(True), np.str_("a"), torch.tensor(0.5), [0.5], [1, 2], {}, b"a", 1j, pd.NA),
]


def fit(labels=LABELS, networks=MODELS, **options):
    return hiddenprobe.fit(networks, labels, TANH, **QUICK | options)


def outcome(call):
    """The result, or None if it was refused. Any other exception fails the test."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return call()
    except (InputError, RunError) as error:
        assert len(str(error)) > 15  # noqa: PT017
        return None


def test_any_mix_of_odd_labels_is_refused_or_gives_finite_predictions_of_its_own_kind():
    rng, fitted = random.Random(0), 0
    for _ in range(150):
        choices = rng.sample(ODD_LABELS, rng.randint(1, 4))
        labels = [rng.choice(choices) for _ in MODELS]
        if predictor := outcome(lambda labels=labels: fit(labels)):
            fitted += 1
            predictions = outcome(lambda predictor=predictor: predictor.predict(MODELS))
            assert np.isfinite(predictions.probabilities if predictor.classes else predictions.values).all()
            assert not {"", " ", "None", "N/A", "?", "nan", "<NA>"} & set(predictor.classes or ()), labels
    assert 10 < fitted < 130


def calls(folder):
    """Each public function, with arguments that work."""
    predictor = fit()
    predictor.save(folder)
    probes = torch.randn(4, 3, generator=torch.Generator().manual_seed(0)).double()
    layer = recovery.AttentionLayer(
        *torch.randn(2, 1, 2, 2, generator=torch.Generator().manual_seed(0)).double()
    )
    bank = recovery.attention_bank(2, 1)
    answers, search = [layer(probe) for probe in bank], {"restarts": 1, "seed": 0}
    fit_arguments = {"networks": MODELS, "labels": LABELS, "architecture": TANH, "groups": None, "seed": 0}
    return {
        "fit": (hiddenprobe.fit, fit_arguments | QUICK | {"device": "cpu", "size": "small", "loss": "mse"}),
        "architecture": (
            lambda **architecture: hiddenprobe.fit(MODELS, LABELS, architecture, **QUICK),
            TANH | dict.fromkeys(("input_shape", "order", "output_shift", "factory")),
        ),
        "factory": (
            lambda **architecture: hiddenprobe.fit(MODELS, LABELS, architecture, **QUICK),
            {"family": "module", "factory": lambda: mlp(3, 8, 6, 2), "input_shape": [3]}
            | dict.fromkeys(("arguments", "layers")),
        ),
        "trace": (hiddenprobe.trace, {"module": MODELS[0], "probes": probes, "layers": None}),
        "predict": (predictor.predict, {"networks": MODELS[:2], "activation": "tanh"}),
        "call": (predictor, {"network": MODELS[0]}),
        "state": (lambda **state: predictor(state), dict(MODELS[0].state_dict())),
        "save": (predictor.save, {"folder": folder}),
        "load": (
            hiddenprobe.load_predictor,
            {"folder": folder, "factory": None, "method": None, "device": "cpu"},
        ),
        "recover_mlp": (
            recovery.recover_mlp,
            {"probes": probes, "responses": [probes.tanh()], "activation": "tanh", "outputs": None}
            | {"pre_activations": False, "frequency": 1.0, "tolerance": None},
        ),
        "fit_mlp_outputs": (
            recovery.fit_mlp_outputs,
            {"probes": probes, "outputs": probes[:, :1].tanh(), "widths": [1], "activation": "tanh"} | search,
        ),
        "recover_head": (recovery.recover_head, {"oracle": layer, "width": 2}),
        "attention_bank": (recovery.attention_bank, {"width": 2, "heads": 1, "seed": 0}),
        "recover_attention": (
            recovery.recover_attention,
            {"probes": bank, "responses": [answers], "heads": 1} | search,
        ),
        "fit_attention_outputs": (
            recovery.fit_attention_outputs,
            {"probes": bank, "outputs": answers, "heads": [1]} | search,
        ),
    }


@pytest.mark.parametrize(
    "name",
    [
        *(
            "fit",
            "architecture",
            "factory",
            "trace",
            "predict",
            "call",
            "state",
            "save",
            "load",
            "recover_mlp",
        ),
        *("fit_mlp_outputs", "recover_head", "attention_bank", "recover_attention", "fit_attention_outputs"),
    ],
)
def test_an_odd_value_for_any_argument_raises_no_other_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, arguments = calls(tmp_path / "predictor")[name]
    function(**arguments)
    raw = []
    for key in arguments:
        for value in ODD_VALUES:
            try:
                outcome(lambda key=key, value=value: function(**arguments | {key: value}))
            except Exception as error:
                raw.append(f"{key}={value!r:.30}: {error!r:.100}")
    assert not raw, "\n".join(raw)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "labels must be a list"),
        ({"labels": dict(enumerate(LABELS))}, "labels must be a list"),
        ({"labels": LABELS[1:]}, "12 networks and 11 labels"),
        ({"labels": [[0.25, 0.47]] * 12}, r"constant: all are \[0.25, 0.47\]"),
        ({"labels": np.ones((12, 2, 2))}, "network 0 has the label .* one for each target"),
        ({"labels": [*LABELS[1:], "high"]}, "network 11 has the label 'high', though others have numbers"),
        ({"labels": [*LABELS[1:], 1e200]}, "network 11: the label is beyond"),
        ({"labels": [0.5] * 12}, "constant: all are 0.5"),
        ({"architecture": "mlp"}, "architecture: expected a dict"),
        ({"seed": -1}, "seed: expected a whole number"),
        ({"device": "gpu"}, "device: 'gpu' is not a device"),
        ({"networks": "checkpoints/"}, "a list of networks"),
        ({"networks": [*MODELS[1:], mlp(4, 8, 2)]}, r"network 11 has inputs of shape \[4\]"),
        (
            {"networks": [*MODELS[1:], mlp(3, 8, 2).to("meta")]},
            "network 11: wrong tensors: cannot read '0.weight'",
        ),
    ],
)
def test_a_refusal_names_the_argument_or_the_network(changes, message):
    arguments = {"networks": MODELS, "labels": LABELS, "architecture": TANH} | QUICK | changes
    with pytest.raises(InputError, match=message):
        hiddenprobe.fit(**arguments)


@pytest.mark.parametrize(
    ("cuda", "message"), [(None, "built without CUDA"), ("13.0", "driver 580"), ("12.8", "driver 525")]
)
def test_an_unusable_gpu_is_refused_with_what_this_pytorch_needs(monkeypatch, cuda, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert message in cuda_fault()
    with pytest.raises(InputError, match=message):
        fit(device="cuda")


def test_trace_says_what_it_takes():
    for not_a_module in (MODELS, "model.pt", MODELS[0].state_dict()):
        with pytest.raises(InputError, match=r"trace takes one torch\.nn\.Module"):
            hiddenprobe.trace(not_a_module, torch.ones(2, 3))
    with pytest.raises(InputError, match="array of numbers"):
        hiddenprobe.trace(MODELS[0], ["a text", "another"])


@pytest.mark.parametrize(
    "column",
    [
        *(np.array, tuple, iter, pd.Series, pl.Series, pa.array),
        lambda labels: torch.tensor(labels, dtype=torch.float64, requires_grad=True),
        lambda labels: np.array(labels)[:, None],
        lambda labels: pd.DataFrame({"accuracy": labels}),
        lambda labels: pd.Series(labels, index=range(12, 0, -1)),
    ],
)
def test_labels_in_any_container_give_the_lists_result(column):
    assert fit(column(LABELS))(MODELS[0]) == fit()(MODELS[0])


def test_a_generator_that_reloads_one_module_gives_the_lists_result():
    def reloaded():
        model = mlp(3, 8, 6, 2)
        for other in MODELS:
            model.load_state_dict(other.state_dict())
            yield model

    assert fit(networks=reloaded())(MODELS[0]) == fit()(MODELS[0])


def test_a_state_dict_loses_no_array():
    predictor, state = fit(), MODELS[0].state_dict()
    assert predictor(state | {"0.bias": state["0.bias"].numpy()}) == predictor(state)
    with pytest.raises(InputError, match=r"cannot read '0\.bias'"):
        predictor(state | {"0.bias": state["0.bias"].tolist()})


@pytest.mark.parametrize("missing", [None, "", " ", "N/A", "?", "NA", "-", float("nan"), pd.NA])
@pytest.mark.parametrize("labels", [LABELS, ["clean", "backdoored"] * 6, [True, False] * 6])
def test_a_network_with_a_missing_label_is_left_out_and_named(labels, missing):
    with pytest.warns(UserWarning, match=r"left out: absent\.pt: unreadable"):
        predictor = fit([*labels, missing], [*MODELS, "absent.pt"])
    assert predictor.predict(MODELS).embeddings.tolist() == fit(labels).predict(MODELS).embeddings.tolist()


Kind = enum.Enum("Kind", ["A", "B"])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["0", "1", "2"], ("0", "1", "2")),
        (np.array(["10", "9", "01"]), ("01", "9", "10")),
        (["caf\u00e9", "cafe\u0301", "tea"], ("caf\u00e9", "tea")),
        (["cafe\u0301", "tea", "tea "], ("cafe\u0301", "tea")),
        (["+", "-", "+"], ("+", "-")),
        ([Kind.A, Kind.B, Kind.A], ("Kind.A", "Kind.B")),
    ],
)
def test_text_gives_classes(labels, classes):
    assert fit([*labels] * 4).classes == classes


def test_labels_that_may_not_be_meant_as_classes_bring_a_warning():
    with pytest.warns(UserWarning, match="'none' is taken as a class"):
        assert fit(["none", "patch"] * 6).classes == ("none", "patch")
    with (
        pytest.warns(UserWarning, match="never be predicted"),
        pytest.warns(UserWarning, match="class of its own"),
    ):
        fit(list(map(str, LABELS)))


SCALE_SETTINGS = {
    "hiddenprobe": {"probes": 4, "width": 16, "epochs": 8, "batch_size": 16, "lr": 0.01},
    "statnn": {"epochs": 12, "lr": 0.01},
    "lightgbm": {"features": "statistics", "column_share": 1},
}


@cache
def fit_on_scaled_labels(method, shift, span):
    """Return the predictor, and 30 further networks with their labels."""
    models, labels = shifted_mlps(100)
    labels, settings = shift + span * np.array(labels), SCALE_SETTINGS[method]
    predictor = hiddenprobe.fit(models[:70], labels[:70], TANH, method=method, size="small", **settings)
    return predictor, models[70:], labels[70:]


@pytest.mark.parametrize(("shift", "span"), [(1.7e9, 50), (90, 10), (-3, 1e39), (0, 1e-12)])
@pytest.mark.parametrize("method", SCALE_SETTINGS)
def test_labels_of_any_size_are_learned_and_survive_saving(tmp_path, method, shift, span):
    predictor, models, labels = fit_on_scaled_labels(method, shift, span)
    reference, _, unscaled_labels = fit_on_scaled_labels(method, 0, 1)
    predictor.save(tmp_path)
    values = hiddenprobe.load_predictor(tmp_path).predict(models).values
    assert values.tolist() == predictor.predict(models).values.tolist()
    assert kendalltau(values, labels).statistic > 0.5
    usual_error = np.abs(reference.predict(models).values - unscaled_labels).mean()
    assert np.abs(values - labels).mean() / span < usual_error + 0.03


@pytest.mark.parametrize("method", ["hiddenprobe", "hiddenprobe-cached", "probegen", "statnn"])
def test_a_network_of_huge_weights_is_named_and_left_out(method):
    models, labels = shifted_mlps(20)
    for tensor in models[7].parameters():
        tensor.data *= 1e20
    relu, small = {"family": "mlp", "activation": "relu"}, {"method": method, "size": "small", "epochs": 1}
    with pytest.warns(UserWarning, match=r"a million times the usual \(1\): network 7"):
        predictor = hiddenprobe.fit(models, labels, relu, **small)
    del models[7]
    without = hiddenprobe.fit(models, np.delete(labels, 7), relu, **small)
    np.testing.assert_array_equal(predictor.predict(models).values, without.predict(models).values)


@pytest.mark.filterwarnings("error:.*million")
def test_healthy_networks_stay_in_a_zoo_of_collapsed_ones():
    models, labels = shifted_mlps(20)
    for model in models[5:]:
        for tensor in model.parameters():
            tensor.data *= 1e-9
    assert hiddenprobe.fit(models, labels, {"family": "mlp", "activation": "relu"}, probes=4).scores


class Unsuitable(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.layers = fault, mlp(3, 8, 6, 2)

    def forward(self, inputs):
        if self.fault == "numpy":
            inputs = torch.from_numpy(inputs.numpy())
        if self.fault == "detached":
            inputs = inputs.detach()
        if self.fault == "small batches":
            inputs = inputs + torch.zeros(3, 3)[: len(inputs)]
        return self.layers(inputs)


def test_a_model_that_cannot_run_or_train_its_probes_is_named():
    def attempt(fault, method="hiddenprobe"):
        architecture = {"family": "module", "factory": lambda: Unsuitable(fault), "input_shape": [3]}
        models = [Unsuitable(fault) for _ in LABELS]
        return hiddenprobe.fit(models, LABELS, architecture, method=method, size="small", epochs=1)

    with pytest.raises(InputError, match="fails on 5 probes"):
        attempt("small batches")
    with pytest.raises(InputError, match=r"cannot pass gradients back.*cached"):
        attempt("numpy")
    assert attempt("numpy", "hiddenprobe-cached").probes["input"].shape == (128, 3)
    with pytest.warns(UserWarning, match="No gradient reaches the probes"):
        attempt("detached")
