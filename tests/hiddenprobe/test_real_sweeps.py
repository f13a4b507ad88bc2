"""What real sweeps hold stops nothing."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import hiddenprobe
from hiddenprobe.api.networks import read
from hiddenprobe.io.batches import batch_of
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import parse_config
from tests.support.models import mlp, shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}
CNN = {"family": "cnn", "stride": 1, "padding": 1, "input_shape": [2, 4, 4]}


def assert_runs_as(checkpoint, model, probes, **settings):
    networks = batch_of([read(checkpoint, "it", parse_config(settings))])
    for path in ("cpu", "gpu"):
        torch.testing.assert_close(
            trace(networks, {"input": probes}, Capture(), path).output[0], model(probes)
        )


@pytest.mark.parametrize("activation", [nn.ELU, nn.SELU, nn.SiLU, nn.Softplus, None])
def test_activations_and_no_hidden_layer_from_a_state_dict_and_from_onnx(tmp_path, activation):
    hidden = [nn.Linear(3, 3), activation()] if activation else []
    model, probes = nn.Sequential(*hidden, nn.Linear(3, 2), nn.Softmax(1)), torch.randn(5, 3)
    name = activation.__name__ if activation else "relu"
    assert_runs_as(model, model, probes, family="mlp", activation=name, output_activation="softmax")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (probes[:1],), tmp_path / "a.onnx", dynamo=False)
    assert_runs_as(tmp_path / "a.onnx", model, probes, family="mlp")
    if activation:
        layers = [
            nn.Conv2d(2, 3, 3, 1, 1),
            activation(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(3, 2),
        ]
        assert_runs_as(cnn := nn.Sequential(*layers), cnn, torch.randn(5, 2, 4, 4), activation=name, **CNN)


def test_the_weights_in_an_exported_program_are_read(tmp_path):
    model, probes = mlp(3, 5, 2), torch.randn(5, 3)
    model[0].weight.data = model[0].weight.data.T.contiguous().T
    torch.export.save(torch.export.export(model, (probes,)), tmp_path / "a.pt2")
    assert_runs_as(tmp_path / "a.pt2", model, probes, **TANH)


def test_a_network_that_diverged_is_named_and_left_out():
    networks, labels = shifted_mlps(12)
    networks[3][0].weight.data[0] = torch.nan
    with pytest.warns(UserWarning, match=r"NaN or infinite \(1\): network 3"):
        predictor = hiddenprobe.fit(networks, labels, TANH, probes=4)
    assert predictor.predict(networks[:1]).embeddings.shape == (1, 11)


def test_statnn_predicts_for_a_deeper_network_than_it_has_seen():
    networks, labels = shifted_mlps(40)
    predictor = hiddenprobe.fit(networks, labels, TANH, method="statnn", size="small", epochs=40)
    deeper = [
        nn.Sequential(*each[:-1], *mlp(*[each[-1].in_features] * 3), nn.Tanh(), each[-1]) for each in networks
    ]
    np.testing.assert_allclose(
        predictor.predict(deeper).values, predictor.predict(networks).values, atol=1e-5
    )
