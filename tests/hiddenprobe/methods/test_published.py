"""The published readouts: their sizes, and their arithmetic written out plainly."""

import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.spec import resolve_method, with_matches
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, Conv, small_cnn
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.networks.families.transformer.architecture import NETWORKS
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.probes.learned import TokenGenerator
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.zoo.catalog import ZOOS
from hiddenprobe.zoo.info import ZooInfo
from pipeline.config.experiment import load
from tests.support.zoos import batch_of, info_of, random_cnns, random_mlps

WILD = CnnArchitecture(
    input_shape=(3, 32, 32), outputs=10, layers=[Conv(width=4, kernel=3, padding=1, activation="relu")] * 5
)
ARCHITECTURES = {
    **dict.fromkeys(["mnist-inr", "fmnist-inr"], siren(1, 0.5)),
    **dict.fromkeys(["cifar10-inr", "cifar10-inr-aug"], siren(3, 0)),
    **dict.fromkeys(["mnist-cnn", "fmnist-cnn"], small_cnn(1, 28, "relu", 10)),
    **dict.fromkeys(["svhn-cnn", "cifar10-gs"], small_cnn(1, 32, "relu", 10)),
    **{"cifar10-wp": WILD, "mnist-transformer": NETWORKS["mnist"], "agnews-transformer": NETWORKS["agnews"]},
}


def built(method, benchmark):
    return Predictor(method, ZooInfo.of([ARCHITECTURES[benchmark]], stored_task(ZOOS[benchmark].classes)))


def size(predictor):
    return sum(tensor.numel() for tensor in predictor.parameters())


@pytest.mark.parametrize(
    ("benchmark", "counts"),
    {
        "mnist-inr": [405_988, 303_980],
        "fmnist-inr": [405_988, 303_980],
        "cifar10-inr": [447_908, 579_362],
        "cifar10-inr-aug": [547_980, 579_362],
        "mnist-cnn": [956_492, 1_200_874, 1_059_001],
        "fmnist-cnn": [956_492, 1_200_874, 1_059_001],
        "svhn-cnn": [1_651_468, 1_200_874, 1_059_001],
        "cifar10-gs": [949_324, 842_658, 1_059_001],
        "cifar10-wp": [940_366, 833_700, 1_087_001],
        "mnist-transformer": [1_873_169],
        "agnews-transformer": [1_593_441],
    }.items(),
)
def test_packaged_benchmarks_have_the_published_parameter_counts_and_five_seeds(benchmark, counts):
    setups = load(benchmark).setups()
    setup = next(iter(setups.values()))
    assert [size(built(method, benchmark)) for method in setup.methods[: len(counts)]] == counts
    assert setup.seeds == (0, 1, 2, 3, 4)
    assert list(setups) == (["0.0", "0.2", "0.4", "0.6", "0.8"] if "transformer" in benchmark else [None])


def test_the_timed_probegen_has_its_recorded_size():
    assert size(built(resolve_method("probegen", {"per_probe": 4}), "mnist-inr")) == 403_824


@pytest.mark.parametrize(
    ("task", "probes", "inner"),
    [("mnist", 128, 1760), ("mnist", 256, 1632), ("agnews", 128, 1776), ("agnews", 256, 1656)],
)
def test_a_budget_gives_the_published_transformer_baselines(task, probes, inner):
    method = resolve_method("probegen-transformer", {"probes": probes, "match": 1_880_000})
    assert built(method, f"{task}-transformer").method.settings.inner == inner


def test_probegen_can_be_the_largest_within_hiddenprobes_size():
    ours, control = with_matches(
        [
            resolve_method("hiddenprobe-perprobe", {}),
            resolve_method("probegen", {"match": "hiddenprobe-perprobe"}),
        ]
    )
    matched = built(control, "mnist-inr")
    wider = resolve_method("probegen", {"width": matched.method.settings.width + 1})
    assert size(matched) <= size(built(ours, "mnist-inr")) < size(built(wider, "mnist-inr"))
    with pytest.raises(InputError, match="smallest size"):
        built(resolve_method("probegen", {"match": 5}), "mnist-inr")


def model_of(name, modules, noise=0.2):
    torch.manual_seed(0)
    model = (
        build_model(resolve_method(name, {"size": "small", "probes": 3}), info_of(modules)).double().eval()
    )
    for tensor in model.parameters():
        tensor.data += noise * torch.randn_like(tensor)
    return model


def test_the_cnn_form_starts_out_as_probegen():
    modules = random_cnns(0, 4)
    ours, theirs = model_of("hiddenprobe-cnn", modules, noise=0), model_of("probegen", modules)
    theirs.probes.load_state_dict(ours.probes.state_dict())
    theirs.readout.head.load_state_dict(ours.readout.outputs.state_dict())
    assert_close(ours(batch_of(modules)), theirs(batch_of(modules)))


def pool(layer, tokens):
    scores = layer.key(tokens) @ layer.query(layer.seed) / layer.key.out_features**0.5
    return layer.out(scores.softmax(0) @ layer.value(tokens))


def map_numbers(values):
    height, width = values.shape
    spans = [
        [slice(i * side // 4, math.ceil((i + 1) * side / 4)) for i in range(4)] for side in (height, width)
    ]
    parts = [values[rows, columns] for rows in spans[0] for columns in spans[1]]
    cells = [
        torch.stack([part.mean(), part.var(correction=0).clamp(min=1e-6).sqrt(), part.max()])
        for part in parts
    ]
    spread = values.std() if values.numel() > 1 else values.sum() * 0
    whole = [values.mean(), spread, values.min(), values.max(), values.norm().log1p()]
    return torch.stack(cells), torch.stack(
        [*whole, (values > 0).double().mean(), (values.abs() < 1e-3).double().mean()]
    )


def plain_cnn_summary(summary, module, probes):
    _, hidden = module(probes)
    maps, last, layers = summary.maps, len(hidden) - 1, []
    points = [-1, -1 / 3, 1 / 3, 1]
    angles = torch.tensor(
        [[2**j * math.pi * x for x in (u, v) for j in range(4)] for u in points for v in points]
    ).double()
    for depth, ((pre, post), conv, layer) in enumerate(
        zip(hidden, module.layers, module.architecture.layers, strict=True)
    ):
        activations = ["relu", "gelu", "sine", "tanh", "sigmoid", "leaky_relu", "none"]
        metadata = [
            depth / max(last, 1),
            (last - depth) / max(last, 1),
            *map(math.log2, [conv.in_channels, conv.out_channels]),
        ]
        metadata += [
            *conv.kernel_size,
            *conv.stride,
            *conv.dilation,
            conv.groups,
            *map(math.log2, pre.shape[2:]),
        ]
        metadata += [layer.activation == name for name in activations]
        metadata += [1, 0, 0] if depth == 0 else [0, 0, 1] if depth == last else [0, 1, 0]
        gain, shift = maps.film(maps.metadata(torch.tensor(metadata, dtype=torch.float64))).chunk(2)
        by_probe, statistics = [], []
        for probe in range(len(probes)):
            tokens, wholes = [], []
            for channel in range(pre.shape[1]):
                cells, whole = (
                    torch.cat(pair, -1)
                    for pair in zip(
                        map_numbers(pre[probe, channel]), map_numbers(post[probe, channel]), strict=True
                    )
                )
                cells = (maps.cell(cells) + maps.position(torch.cat([angles.sin(), angles.cos()], 1))) * (
                    1 + gain
                ) + shift
                tokens.append(maps.token(torch.cat([pool(maps.cell_pool, cells), whole])))
                wholes.append(whole)
            by_probe.append(pool(maps.channel_pool, torch.stack(tokens)) + summary.probe[probe])
            statistics.append(torch.cat([torch.stack(wholes).mean(0), torch.stack(wholes).amax(0)]))
        layers.append(
            pool(summary.probe_pool, torch.stack(by_probe))
            + summary.statistics(torch.stack(statistics).mean(0))
        )
    x, attention, depths = torch.stack(layers), summary.attention, torch.arange(len(layers))
    bias = summary.distance[(depths - depths[:, None]).clamp(-4, 4) + 4]
    x = x + attention.out(
        (attention.query(x) @ attention.key(x).T / 4 + bias).softmax(1) @ attention.value(x)
    )
    return summary.out(pool(summary.layer_pool, x + summary.feed(x)))


def test_the_cnn_form_equals_a_token_for_every_map():
    modules = random_cnns(1, 5)
    model = model_of("hiddenprobe-cnn", modules)
    readout, probes = model.readout, model.probes()["input"]
    expected = []
    for module in modules:
        q = readout.outputs[:-1](module(probes)[0].flatten())
        z = plain_cnn_summary(readout.hidden, module, probes)
        fused = readout.fuse(torch.cat([q, z, readout.from_outputs(q) * readout.from_hidden(z)]))
        expected.append(readout.head(torch.cat([q, fused])))
    assert_close(model(batch_of(modules)), torch.stack(expected), rtol=1e-5, atol=1e-5)


def test_the_per_probe_form_equals_a_loop_over_neurons():
    modules = random_mlps(2, 6)
    model = model_of("hiddenprobe-perprobe", modules)
    readout, expected = model.readout, []

    def apply(layer, x):
        return x @ layer.v @ layer.u.T + layer.bias

    for module in modules:
        output, hidden = module(model.probes()["input"])
        features = torch.zeros(3, 2 * len(readout.encoders), dtype=torch.float64)
        for depth, ((pre, _), encoder) in enumerate(zip(hidden, readout.encoders, strict=False)):
            neurons = [apply(encoder.second, apply(encoder.first, z[:, None]).relu()).relu() for z in pre.T]
            features[:, 2 * depth : 2 * depth + 2] = apply(encoder.last, torch.stack(neurons).mean(0))
        expected.append(
            readout.head(
                readout.each.narrow(readout.each.widen(torch.cat([features, output], 1)).relu()).flatten()
            )
        )
    ours, expected, tensors = model(batch_of(modules)), torch.stack(expected), list(model.parameters())
    assert_close(ours, expected)
    assert_close(
        torch.autograd.grad(ours.sin().sum(), tensors), torch.autograd.grad(expected.sin().sum(), tensors)
    )


def test_the_neuron_form_equals_unmasked_blocks_on_each_network_alone():
    modules = random_mlps(3, 5)
    model = model_of("hiddenprobe-neurons", modules)
    readout, expected = model.readout, []
    for module in modules:
        output, hidden = module(model.probes()["input"])
        tokens = [readout.summary, readout.output(output.flatten())]
        for depth, (pre, _) in enumerate(hidden):
            for v in pre.T:
                statistics = [
                    v.mean(),
                    v.std(),
                    v.max(),
                    v.min(),
                    v.abs().mean(),
                    (v > 0).double().mean(),
                    v.norm(),
                ]
                tokens.append(
                    readout.neuron(torch.cat([v, (30 * v).sin(), torch.stack(statistics)]))
                    + readout.layer.weight[depth]
                )
        expected.append(readout.head(torch.nn.Sequential(*readout.blocks)(torch.stack(tokens)[None])[0, 0]))
    assert_close(model(batch_of(modules)), torch.stack(expected))


def test_image_codes_are_laid_out_row_by_row_as_patches():
    generator = TokenGenerator((2, 1, 8, 12), patch=4)
    codes = generator.codes + generator.narrow(functional.gelu(generator.widen(generator.codes)))
    assert_close(generator()[1, 0, 4:8, 4:8], codes[1, 4].view(4, 4))


def test_the_ranking_loss_is_a_mean_over_unequal_pairs():
    modules, labels = random_cnns(0, 4), torch.tensor([0.1, 0.5, 0.5, 0.9]).double()
    predictor = Predictor(
        resolve_method("statnn", {"size": "small", "loss": "mse", "ranking_weight": 0.1}), info_of(modules)
    ).double()
    guesses = predictor.model(batch_of(modules))[:, 0]
    pairs = [
        functional.softplus(guesses[i] - guesses[j])
        for i in range(4)
        for j in range(4)
        if labels[i] < labels[j]
    ]
    assert_close(
        predictor(batch_of(modules), labels), (guesses - labels).square().mean() + 0.1 * sum(pairs) / 5
    )
