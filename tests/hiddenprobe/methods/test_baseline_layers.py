"""The baselines' arithmetic, against plain versions of it."""

from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.methods.weights.augment import augmented
from hiddenprobe.methods.weights.graph import ACTIVATIONS, Graphs
from hiddenprobe.methods.weights.inputs import Standardise, observing
from hiddenprobe.methods.weights.neural_graph.ng_gnn import GraphNorm, Messages
from hiddenprobe.methods.weights.neural_graph.ng_t import NodeUpdate
from hiddenprobe.methods.weights.nfn.model import NpLayer
from hiddenprobe.methods.weights.scalegmn.model import _in_phase
from hiddenprobe.methods.weights.space import Spaces
from hiddenprobe.methods.weights.trees import boosters
from hiddenprobe.networks.activations import ACTIVATIONS as FUNCTIONS
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from tests.support.zoos import alike, batch_of, info_of, random_cnns


def small(name, **settings):
    return resolve_method(name, {"size": "small", **settings})


@pytest.mark.parametrize("classes", [None, ("a", "b"), ("a", "b", "c")])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "random-forest"])
def test_trees_as_tensors_predict_what_their_library_does(name, classes):
    import xgboost

    rng, method = np.random.default_rng(0), small(name, rounds=12)
    features = rng.normal(size=(300, 6)).round(1).astype(np.float32)  # many lie on a threshold
    labels = (features[:, 0] + features[:, 1] ** 2 + rng.normal(size=300)).astype(float)
    labels = np.digitize(labels, [1, 2][: len(classes) - 1]).astype(float) if classes else labels
    zoo = info_of(alike("mlp", ["relu"], 1), classes)
    splits = (features[:200], labels[:200]), (features[200:], labels[200:])
    problem = boosters.Problem(*splits, zoo.task.objective, zoo.task.outputs, seed=0, threads=1)
    train, to_ensemble = boosters.LEARNERS[method.settings.learner]
    booster, trees = train(method.settings, problem), build_model(method, zoo)
    trees.set_trees(to_ensemble(booster, problem))
    ours = trees(torch.from_numpy(features))
    theirs = booster.predict(xgboost.DMatrix(features) if name == "xgboost" else features)
    assert np.ptp(theirs, axis=0).min() > 0.1
    np.testing.assert_allclose(ours.softmax(1) if classes else ours[:, 0], theirs, atol=1e-5)


def run_graph(graph, side, inputs, frequency=1):
    """Each node's value, taking the graph as a network of one-pixel maps."""
    wiring, values = graph.wiring, [*inputs]
    for node in range(len(inputs), len(wiring.level)):
        edges = np.flatnonzero(wiring.target == node)
        total = graph.biases[node, 0] + sum(
            graph.kernels[e, side**2 // 2] * values[wiring.source[e]] for e in edges
        )
        name = ACTIVATIONS[graph.activation[node] - 1] if graph.activation[node] else "none"
        values.append(FUNCTIONS[name](total * (frequency if name == "sine" else 1)))
    return torch.stack(values[-3:])


def test_the_graph_computes_what_its_network_does_residuals_included():
    same_size = [
        cnn
        for cnn in random_cnns(0, 150)
        if all(2 * layer.padding + 1 == layer.kernel for layer in cnn.architecture.layers)
    ]
    assert any(layer.residual is not None for cnn in same_size for layer in cnn.architecture.layers)
    graphs, pixel = Graphs(info_of(same_size), standardise=False), torch.randn(2, dtype=torch.float64)
    for module in same_size:
        assert_close(
            run_graph(graphs(batch_of([module])), graphs.side, pixel), module(pixel.view(1, 2, 1, 1))[0][0]
        )


def test_moving_a_sirens_phases_keeps_its_function():
    (module,), point = alike("mlp", ["sine"], 1), torch.randn(2, dtype=torch.float64)
    networks = batch_of([module])
    before = Graphs(info_of([module]), standardise=False)(networks)
    graph = _in_phase(before)
    assert 7 * graph.biases[:-3].abs().max() <= np.pi / 2 < 7 * before.biases[:-3].abs().max()
    assert_close(run_graph(graph, 1, point, frequency=7), module(point)[0])


def test_an_np_layer_entry_by_entry():
    modules = alike("cnn", ["relu"], 1)
    spaces = Spaces(info_of(modules), standardise=False)
    space, layer = spaces(batch_of(modules)), NpLayer(spaces, 1, 2).double()
    weights, biases = ([tensor[0] for tensor in part] for part in space)
    whole = torch.cat([*(tensor.mean((0, 1)) for tensor in weights), *(tensor.mean(0) for tensor in biases)])

    def neuron(level, j):
        incoming = [weights[level - 1][j].mean(0), biases[level - 1][j]] if level else []
        return torch.cat(incoming + ([weights[level][:, j].mean(0)] if level < 3 else []))

    result = layer(space)
    for index, (entries, vectors) in enumerate(zip(layer.weights, layer.biases, strict=True)):
        for j, k in product(*map(range, weights[index].shape[:2])):
            terms = (
                entries.own(weights[index][j, k]),
                entries.row(neuron(index + 1, j)),
                entries.column(neuron(index, k)),
            )
            assert_close(result.weights[index][0, j, k], sum(terms) + entries.whole(whole))
            assert_close(result.biases[index][0, j], vectors.own(neuron(index + 1, j)) + vectors.whole(whole))


def test_ng_gnns_aggregation_node_by_node():
    torch.manual_seed(0)
    layer, nodes, edges = Messages(3).double(), torch.randn(4, 3).double(), torch.randn(5, 3).double()
    source, target = torch.tensor([[0, 1, 0, 1, 2], [2, 2, 3, 3, 3]])
    degree = torch.tensor([[0], [0], [2], [3]]).double()
    result = layer(nodes, edges, source, target, degree, degree.log1p())
    for node in (2, 3):
        scale, shift = layer.modulation(edges[target == node]).chunk(2, 1)
        messages = (
            scale * (layer.of_target(nodes[node]) + layer.of_source(nodes[source[target == node]])) + shift
        )
        aggregates = torch.cat(
            [
                messages.mean(0),
                messages.amin(0),
                messages.amax(0),
                (messages.var(0, correction=0) + 1e-5).sqrt(),
            ]
        )
        assert_close(
            result[node],
            layer.update(torch.cat([nodes[node], aggregates, aggregates * degree[node].log1p()])),
        )


def test_ng_ts_attention_head_by_head():
    torch.manual_seed(0)
    layer = NodeUpdate(small("ng-t").settings).double()
    nodes, pairs = torch.randn(4, 32).double(), torch.randn(4, 4, 8).double()
    result = layer(nodes[None], pairs[None], torch.arange(4)[None] < 3)
    (query, key, value) = layer.of_nodes(nodes).chunk(3, 1)
    for i in range(3):
        q, k, gate, v = (linear(pairs[i, :3]) for linear in layer.of_pairs)
        heads = (tensor.chunk(2, 1) for tensor in (query[i] + q, key[:3] + k, value[:3] * gate + v))
        attended = torch.cat([((a * b).sum(1) / 4).softmax(0) @ c for a, b, c in zip(*heads, strict=True)])
        assert_close(result[0, i], layer.add(nodes[i], layer.out(attended)))


def test_mvprobes_four_views():
    modules = alike("cnn", ["relu"], 1)
    model = build_model(small("mvprobe", layer=1), info_of(modules)).double()
    matrix = modules[0].layers[1].weight.flatten(1).T
    views = [
        view @ layer.weight.T
        for view, layer in zip(
            (matrix, matrix @ matrix.T, matrix.T, matrix.T @ matrix), model.vectors, strict=True
        )
    ]
    views = [(view - view.mean()) / (view.var(correction=0) + 1e-8).sqrt() for view in views]
    projected = [
        (view.T @ layer.weight.T).relu().flatten()
        for view, layer in zip(views, model.projections, strict=True)
    ]
    assert_close(model(batch_of(modules))[0], model.head(torch.cat(projected)))


def test_scales_come_from_the_real_entries_of_each_slot():
    model, values = nn.Sequential(Standardise(3)), torch.randn(40, 4) * 3 + 1
    slots, real = torch.arange(40)[:, None] % 2, torch.rand(40, 4) < 0.7
    with observing(model):
        for part in (slice(10), slice(10, 40)):
            model[0](values[part], slots[part], real[part])
    scaled = model[0](values, slots, real)
    for slot in range(2):
        assert_close(
            torch.std_mean(scaled[real & (slots == slot)], correction=0), (torch.ones(()), torch.zeros(()))
        )
    assert not scaled[~real].any()
    assert model[0].scale[2] == 1


def test_moving_an_inr_moves_its_picture_within_the_stated_bounds():
    modules, points = alike("mlp", ["sine"], 8), torch.randn(4, 2).double()
    moved = augmented(batch_of(modules), small("dws", move_inputs=True).settings, are_inrs=True)
    drawn = trace(moved, {"input": points}, Capture()).output
    for row, module in enumerate(modules):
        first, (weight, bias, *_) = module.layers[0], moved.tensors(row)
        turn, shift = torch.linalg.lstsq(
            first.weight, torch.cat([weight, (bias - first.bias)[:, None]], 1)
        ).solution.split(2, 1)
        assert_close(drawn[row], module(points @ turn.T + shift.T)[0])
        assert 0 < shift.abs().max() <= 0.25
        assert 0.8 <= turn.det().sqrt() <= 1.2
        assert turn[0, 0] >= turn[0, 1].abs()


def test_ng_gnns_norm_takes_all_of_one_networks_nodes_and_channels():
    modules = random_cnns(0, 4)
    graph, norm = Graphs(info_of(modules), standardise=False)(batch_of(modules)), GraphNorm(3).double()
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    nodes = 2 + 3 * torch.randn(graph.sizes.sum(), 3).double()
    expected = [nn.functional.layer_norm(own, own.shape) for own in nodes.split(graph.sizes.tolist())]
    assert_close(norm(nodes, graph), torch.cat(expected) * norm.weight + norm.bias)


@pytest.mark.parametrize("are_inrs", [True, False])
def test_noise_shifts_an_inrs_tensor_as_a_whole_and_is_gaussian_on_others(are_inrs):
    networks = batch_of(alike("mlp", ["sine"], 2))
    settings = resolve_method("dws", {"move_inputs": False, "entry_dropout": 0}).settings
    noisy = augmented(networks, settings, are_inrs)
    for before, after in zip(networks.tensors(1), noisy.tensors(1), strict=True):
        assert torch.allclose(after, before + 0.1 * before.std(correction=0)) == are_inrs


def test_dws_starts_from_the_authors_draw_and_standardises_each_entry():
    modules = alike("mlp", ["sine"], 20)
    model, networks = build_model(resolve_method("dws", {}), info_of(modules)).double(), batch_of(modules)
    linears = [layer for layer in model.layers.modules() if isinstance(layer, nn.Linear)]
    assert max(layer.bias.abs().max() for layer in linears if layer.bias is not None) <= 1e-4
    for layer in [layer for layer in linears if layer.weight.numel() > 1000]:
        outputs, inputs = layer.weight.shape
        expected = (2 / (inputs + outputs)) ** 0.5 * (2 * inputs / outputs) ** 0.5
        assert layer.weight.std().item() == pytest.approx(expected, rel=0.1)
    model.calibrate([networks])
    weights = torch.stack([module.layers[1].weight for module in modules])
    expected = (weights - weights.mean(0)) / weights.std(0, correction=0)
    assert_close(model.spaces(networks).weights[1][..., 0], expected, atol=1e-4, rtol=0)
