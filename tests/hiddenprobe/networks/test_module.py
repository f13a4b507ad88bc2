"""A user's own class, against hooks on each instance."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hiddenprobe.api.networks import read
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.batches import batch_of
from hiddenprobe.kernels import chunking
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module import forward
from hiddenprobe.networks.families.module.config import ModuleConfig
from hiddenprobe.networks.forward import trace
from tests.support.models import Attending, Branching, ResNet, trained_like

# The input's shape, and each observed layer with the axes that turn its output into (channels, probes, ...).
MODELS = {
    ResNet: ((2, 8, 8), {"stem": (1, 0, 2, 3), "inner": (1, 0, 2, 3), "fc": (1, 0)}),
    Attending: (
        (4, 5),
        {"embed": (2, 0, 1), "head": (1, 0)}
        | dict.fromkeys(("block.self_attn", "block.linear1", "block.linear2"), (2, 1, 0)),
    ),
    Branching: ((4,), dict.fromkeys(("first", "second", "tied"), (1, 0))),
}


def config(model_class, **overrides):
    settings = {
        "factory": f"tests.support.models:{model_class.__name__}",
        "input_shape": MODELS[model_class][0],
    } | overrides
    return ModuleConfig(family="module", **settings)


def trace_with_hooks(model, probes, layers):
    responses = []

    def keep(axes, output):
        values = (
            (output[0] if isinstance(output, tuple) else output).permute(axes)[..., None].flatten(2).clone()
        )
        responses.append(torch.stack([values.mean(2), (values.var(2, correction=0) + 1e-6).sqrt()], 2))

    for name, axes in layers.items():
        model.get_submodule(name).register_forward_hook(lambda _, __, output, axes=axes: keep(axes, output))
    output = model(probes)
    return output["logits"] if isinstance(output, dict) else output, torch.cat(responses)


@pytest.mark.parametrize("in_one_chunk", [True, False])
@pytest.mark.parametrize("model_class", MODELS)
def test_outputs_responses_and_probe_gradients_equal_the_models_own(model_class, in_one_chunk, monkeypatch):
    monkeypatch.setattr(chunking, "CACHE_NUMBERS", 2**20 if in_one_chunk else 1)
    torch.manual_seed(0)
    models, (shape, layers) = [trained_like(model_class) for _ in range(4)], MODELS[model_class]
    networks = batch_of([read(model, "a model", config(model_class)) for model in models]).to(torch.float64)
    probes = torch.randn(5, *shape, dtype=torch.float64, requires_grad=True)

    result = trace(networks, {"input": probes}, Capture())

    ours = result.output, result.hidden
    theirs = [
        torch.stack(parts)
        for parts in zip(*(trace_with_hooks(model.double(), probes, layers) for model in models), strict=True)
    ]
    assert_close(list(ours), theirs)
    directions = [torch.randn_like(tensor) for tensor in theirs]
    assert_close(
        torch.autograd.grad(ours, probes, directions), torch.autograd.grad(theirs, probes, directions)
    )
    if in_one_chunk:
        assert (networks.architectures[0] in forward.looped) == (model_class is Branching)


def test_named_layers_and_several_sizes_of_one_class():
    torch.manual_seed(0)
    models, probes = [trained_like(ResNet, width=width) for width in (3, 5)], torch.randn(2, 2, 8, 8)
    configs = [config(ResNet, layers=["act", "norm"], arguments={"width": width}) for width in (3, 5)]
    result = trace(
        batch_of(
            [
                read(model, "a model", model_config)
                for model, model_config in zip(models, configs, strict=True)
            ]
        ),
        {"input": probes},
        Capture(),
    )
    for row, model in enumerate(models):
        _, expected = trace_with_hooks(model, probes, dict.fromkeys(("act", "norm"), (1, 0, 2, 3)))
        assert len(expected) == 3 * model.stem.out_channels  # `act` runs twice
        assert_close(result.hidden[row, : len(expected)], expected)


def test_a_trainers_prefix_and_a_tied_weight_saved_once_are_understood():
    model = trained_like(Branching)
    state = {
        f"net._orig_mod.{name}": tensor
        for name, tensor in model.state_dict().items()
        if name != "tied.weight"
    }
    assert (
        read(state, "it", config(Branching)).weights == read(model, "it", config(Branching)).weights
    ).all()


@pytest.mark.parametrize(
    ("changes", "state", "message"),
    [
        ({"layers": ["stm"]}, {}, "unknown layer 'stm'. Did you mean 'stem'"),
        ({"layers": ["unused"]}, {}, "'unused' gives no channels"),
        ({"input_shape": [3, 8, 8]}, {}, r"input_shape: .* fails on float inputs of shape \[3, 8, 8\]"),
        ({"factory": "tests.support.models:Absent"}, {}, "cannot import"),
        ({"factory": "builtins:dict"}, {}, "gave a dict"),
        ({"arguments": {"depth": 2}}, {}, "calling .* failed .TypeError"),
        ({"arguments": {"width": 5}}, {}, r"'stem.weight' has shape \(4, 2, 3, 3\), not \(5, 2, 3, 3\)"),
        ({}, {"extra.weight": torch.ones(1)}, "no place for 'extra.weight'"),
        ({}, {"fc.bias": None}, "lacks 'fc.bias'"),
    ],
)
def test_a_mistake_is_named(changes, state, message):
    with pytest.raises(InputError, match=message):
        read(ResNet().state_dict() | state, "it", config(ResNet, **changes))


def test_a_recurrent_model_runs():
    import hiddenprobe

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.out = nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 2)

        def forward(self, x):
            return self.out(self.cell(x)[0][:, -1])

    models, probes = [Recurrent() for _ in range(6)], torch.randn(2, 5, 3)
    architecture = {"family": "module", "factory": Recurrent, "input_shape": [5, 3], "layers": ["cell"]}
    predictor = hiddenprobe.fit(models, range(6), architecture, method="probegen", size="small", epochs=1)
    assert len(set(predictor.predict(models).values)) == 6
    assert_close(hiddenprobe.trace(models[0], probes).output[0], models[0](probes))
