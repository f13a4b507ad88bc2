"""The `Model` interface, for every method and for a user's plain modules."""

from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import hiddenprobe
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import MethodSettings
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.predictor.inference import score
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.zoo.info import ZooInfo
from tests.support.models import shifted_mlps
from tests.support.zoos import alike, batch_of, info_of, random_transformers

ZOOS = {
    "sine": alike("mlp", ["sine"], 3),
    "cnn": alike("cnn", ["relu"], 3),
    "transformer": random_transformers(0, 3),
}
INFOS = {name: info_of(modules, ("a", "b")) for name, modules in ZOOS.items()}
CASES = [
    (name, zoo_name)
    for name, settings_class in METHODS.items()
    for zoo_name, zoo in INFOS.items()
    if not settings_class.model_construct().unsupported_reason(zoo.traits)
]


def small(name, zoo):
    return resolve_method(name, {"size": "small"}, {"probes": 4}, zoo=zoo.traits)


def loaded(modules):
    return [LoadedNetwork("", module.architecture, module.flat().astype("float32")) for module in modules]


@torch.no_grad()
def last_linear_input(model, batch):
    inputs = [torch.empty(len(batch), 0)]
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_pre_hook(lambda layer, arguments: inputs.append(arguments[0]))
    model.eval()(batch)
    return inputs[-1]


def test_every_method_has_a_case():
    assert {name for name, _ in CASES} == METHODS.keys()


@pytest.mark.parametrize(("name", "zoo_name"), CASES)
@torch.no_grad()
def test_embeddings_are_the_input_of_the_last_linear_layer_that_runs(name, zoo_name):
    zoo, batch = INFOS[zoo_name], batch_of(ZOOS[zoo_name]).to(torch.float32)
    method = small(name, zoo)
    model = build_model(method, zoo).eval()
    features = model.forward_features(batch)

    assert torch.equal(model.forward_head(features), model(batch))
    assert torch.equal(model.forward_head(features, pre_logits=True), last_linear_input(model, batch))
    grouped = [
        parameter for group in model.parameter_groups(method.settings) for parameter in group.parameters
    ]
    assert sorted(map(id, grouped)) == sorted(map(id, model.parameters()))


def test_branches_of_two_widths_give_embeddings_that_are_padded_to_the_wider():
    modules = alike("mlp", ["relu", "sine"], 2)
    method = resolve_method("monomial-nfn", {"size": "small", "width": 5, "np_width": 7})
    predictor = Predictor(method, info_of(modules))
    embeddings = score(predictor, loaded(modules)).embeddings
    narrow, wide = (
        last_linear_input(predictor.model, batch_of([module]).to(torch.float32))[0] for module in modules
    )
    np.testing.assert_allclose(embeddings, [[*narrow, 0, 0], [*wide]], atol=1e-6)


class PlainReadout(nn.Module):
    """Its last linear layer to run is not the last that it builds, and one is named as the adapter's is."""

    def __init__(self, settings, shapes):
        super().__init__()
        self.last = nn.Linear(5, shapes.targets)
        self.module = nn.Linear(shapes.probes * shapes.outputs, 5)

    def forward(self, trace):
        return self.last(self.module(trace.output.flatten(1)).tanh())


class PlainWeightReader(PlainReadout):
    class Settings(MethodSettings):
        pass

    def __init__(self, settings, zoo):
        nn.Module.__init__(self)
        self.last, self.module = nn.Linear(5, zoo.targets), nn.Linear(zoo.architecture.size, 5)

    def forward(self, networks):
        rows = [
            torch.cat([tensor.flatten() for tensor in networks.tensors(row)]) for row in range(len(networks))
        ]
        return self.last(self.module(torch.stack(rows)).tanh())


@pytest.mark.parametrize(
    ("class_name", "prefix"),
    [
        ("PlainReadout", "model.readout."),
        ("PlainReadout-cached", "model.readout."),
        ("PlainWeightReader", "model."),
    ],
)
def test_a_plain_module_is_trained_embedded_and_saved_under_its_own_names(tmp_path, class_name, prefix):
    (models, labels), method = shifted_mlps(12), f"{__name__}:{class_name}"
    trained = hiddenprobe.fit(
        models, labels, {"family": "mlp", "activation": "tanh"}, method=method, epochs=2, ema=0.5
    )
    trained.save(tmp_path)
    weights = safetensors.torch.load_file(tmp_path / "weights.safetensors")
    predictions = hiddenprobe.load_predictor(tmp_path, method=method).predict(models)

    names = {name.removeprefix(prefix) for name in weights if name.startswith(prefix)}
    assert names == {"last.weight", "last.bias", "module.weight", "module.bias"}
    assert predictions.values.tolist() == trained.predict(models).values.tolist()
    raw = (
        torch.tensor(predictions.embeddings) @ weights[f"{prefix}last.weight"][0]
        + weights[f"{prefix}last.bias"]
    )
    np.testing.assert_allclose(
        predictions.values, raw * weights["label_scale"] + weights["label_mean"], atol=1e-6
    )


def test_trees_refuse_a_task_without_an_objective(monkeypatch):
    @dataclass(frozen=True)
    class Ranking(Regression):
        name, objective = "ranking", None

    monkeypatch.setattr(ZooInfo, "task", Ranking())
    with pytest.raises(InputError, match="no loss for the task 'ranking'"):
        build_model(resolve_method("lightgbm", {}), INFOS["sine"])
