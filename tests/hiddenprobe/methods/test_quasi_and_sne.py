"""The Quasi variants against their base models and plain loops, and SNE's sets."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.methods.weights.quasi import seven_statistics
from hiddenprobe.methods.weights.transformer_nfn.model import Weights
from tests.hiddenprobe.methods.test_baselines import ZOOS, model_for
from tests.support.zoos import batch_of, permuted, rescaled


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("count", [2, 6, 9])
def test_the_statistics_are_numpys(count):
    values = np.random.default_rng(count).normal(size=(3, count))
    expected = [values.mean(1), values.var(1, ddof=1), *np.quantile(values, [0, 0.25, 0.5, 0.75, 1], 1)]
    np.testing.assert_allclose(seven_statistics(torch.tensor(values)).T, expected)


@pytest.mark.parametrize(
    ("name", "zoo"),
    [("monomial-nfn-quasi", "cnn"), ("monomial-nfn-quasi", "sine"), ("transformer-nfn-quasi", "transformer")],
)
def test_without_its_learned_change_a_quasi_model_is_exactly_invariant(name, zoo):
    modules = ZOOS[zoo](4)
    model = model_for(name, {}, modules)
    for key, parameter in model.named_parameters():
        if key.endswith("epsilon"):
            parameter.zero_()
    twins = [permuted(module) for module in modules]
    if zoo != "transformer":
        twins = [rescaled(twin, twin.architecture.layers[0].activation != "relu") for twin in twins]
    assert_close(model(batch_of(twins)), model(batch_of(modules)), rtol=0, atol=1e-8)


def test_each_neurons_incoming_weights_are_multiplied_by_its_factor_and_its_outgoing_ones_divided():
    modules = ZOOS["cnn"](1)
    (branch,) = model_for("monomial-nfn-quasi", {"channels": [3]}, modules).branches.values()
    space, quasi, factors = branch.spaces(batch_of(modules)), branch.layers[-1], []
    for scales in quasi.scales:
        scales.register_forward_hook(lambda module, inputs, output: factors.append(output[0]))
    actual, (weights, biases) = quasi(space), copy.deepcopy(quasi.layer(space))
    for depth, of_layer in enumerate(factors):
        assert (of_layer != 1).all()
        for neuron, channel in np.ndindex(of_layer.shape):
            weights[depth][0, neuron, :, channel::3] *= of_layer[neuron, channel]
            biases[depth][0, neuron, channel] *= of_layer[neuron, channel]
            weights[depth + 1][0, :, neuron, channel::3] /= of_layer[neuron, channel]
    assert_close([*actual.tensors()], [*weights, *biases])


def test_a_heads_matrix_stands_twice_between_its_values_and_its_output_projection():
    modules = ZOOS["transformer"](1)
    model, seen = model_for("transformer-nfn-quasi", {}, modules), {}
    model.layers[0].register_forward_hook(lambda module, inputs, output: seen.update(block=output))
    model.matrices[0].register_forward_hook(lambda module, inputs, output: seen.update(matrices=output[0, 0]))
    model.invariants[0].register_forward_pre_hook(lambda module, inputs: seen.update(read=inputs[0]))
    model(batch_of(modules))
    between = torch.block_diag(*(matrix @ matrix for matrix in seen["matrices"]))
    assert_close(seen["read"], Weights.whole(seen["block"]._replace(mix=between @ seen["block"].mix)))
    assert not torch.allclose(seen["read"], seen["block"].whole())


def test_sne_reads_a_chunk_as_a_set_and_not_its_padding():
    modules = ZOOS["sine"](2)
    model = model_for("sne", {"chunk": 512}, modules)  # so that each tensor is one chunk
    before, shuffled = model(batch_of(modules)), copy.deepcopy(modules)
    for tensor in (tensor for module in shuffled for tensor in module.parameters()):
        tensor.copy_(tensor.flatten()[torch.randperm(tensor.numel())].view_as(tensor))
    assert_close(model(batch_of(shuffled)), before)
    model.chunk = 600
    assert_close(model(batch_of(modules)), before)
