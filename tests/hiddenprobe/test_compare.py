"""`hiddenprobe.compare`, against plain implementations and on zoos whose answers are known."""

import copy

import numpy as np
import peft
import pytest
import torch
from torch import nn

import hiddenprobe
from benchmarks.lineage.zoos import CHILDREN, ODD, Mlps
from hiddenprobe.comparison import neighbours, signatures
from tests.support import tiny_models

RELU, TANH = ({"family": "mlp", "activation": name} for name in ("relu", "tanh"))
PROBES = np.random.default_rng(0).uniform(-1, 1, (24, 6)).astype(np.float32)


def mlp(seed, widths=(12, 30), activation=nn.ReLU, outputs=3):
    torch.manual_seed(seed)
    sizes = [6, *widths]
    layers = [
        layer for pair in zip(sizes, widths, strict=False) for layer in (nn.Linear(*pair), activation())
    ]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs)).requires_grad_(False)


def noisy(model, size, layer=None):
    model = copy.deepcopy(model)
    for weight in (model if layer is None else model[layer]).parameters():
        weight += size * weight.std() * torch.randn_like(weight)
    return model


def plain_units(model, end):
    responses = model[:end](torch.from_numpy(PROBES)).double().numpy()
    return (responses - responses.mean(0)) / responses.std(0)


def plain_cka(first, second):
    """From the unbiased HSIC of Song et al. (2012)."""

    def hsic(first, second):
        left, right = (units @ units.T * (1 - np.eye(len(units))) for units in (first, second))
        n = len(first)
        return (
            np.trace(left @ right)
            + left.sum() * right.sum() / (n - 1) / (n - 2)
            - 2 * (left @ right).sum() / (n - 2)
        )

    return hsic(first, second) / np.sqrt(hsic(first, first) * hsic(second, second))


def test_the_measures_equal_plain_ones():
    models = [mlp(0, activation=nn.Tanh), mlp(1, (40, 5), nn.Tanh)]
    models[1][-1].weight[:] = torch.linalg.lstsq(
        models[1][:-1](torch.from_numpy(PROBES)), models[0](torch.from_numpy(PROBES))
    ).solution.T
    result = hiddenprobe.compare(models, TANH, probes=PROBES)
    layers, pair, matches = result.layers.to_pylist(), result.pairs.to_pylist()[0], []
    for row, end in zip(layers, (2, 4), strict=False):
        first, second = (plain_units(model, end) for model in models)
        correlations = np.abs(first.T @ second / len(PROBES))
        matches.append(np.concatenate([correlations.max(0), correlations.max(1)]))
        assert row["cka"] == pytest.approx(plain_cka(first, second), abs=1e-5)
        assert row["unit_correlation"] == pytest.approx(matches[-1].mean(), abs=1e-5)
    assert pair["cka"] == pytest.approx((layers[0]["cka"] + layers[1]["cka"]) / 2)
    assert pair["unit_correlation"] == pytest.approx(np.concatenate(matches).mean(), abs=1e-5)
    outputs = [model(torch.from_numpy(PROBES)) for model in models]
    agreement = np.corrcoef(*((output - output.mean(0)).flatten() for output in outputs))[0, 1]
    assert 0.2 < pair["output_agreement"] == pytest.approx(agreement, abs=1e-5)


@pytest.mark.parametrize(("activation", "architecture"), [(nn.ReLU, RELU), (nn.Tanh, TANH)])
def test_reordering_rescaling_and_flipping_units_changes_nothing(activation, architecture):
    models = [
        mlp(seed, widths, activation) for seed, widths in enumerate([(12, 30), (12, 30), (9,), (8, 8, 200)])
    ]
    models.append(noisy(models[0], 0.2))
    twin = copy.deepcopy(models[0])
    for first, second in ((twin[0], twin[2]), (twin[2], twin[4])):
        order, draws = torch.randperm(first.out_features), torch.randn(first.out_features)
        scale = (2 * draws).exp() if activation is nn.ReLU else draws.sign()
        first.weight[:], first.bias[:] = first.weight[order] * scale[:, None], first.bias[order] * scale
        second.weight[:] = second.weight[:, order] / scale
    before, after = (hiddenprobe.compare([first, *models[1:]], architecture) for first in (models[0], twin))
    np.testing.assert_allclose(after.similarity, before.similarity, atol=1e-4)
    np.testing.assert_allclose(after.outlier_scores, before.outlier_scores, atol=1e-2)
    reversed_order = hiddenprobe.compare(models[::-1], architecture).similarity
    np.testing.assert_allclose(reversed_order[::-1, ::-1], before.similarity, atol=1e-4)
    twins = hiddenprobe.compare([*models, twin], architecture)
    assert twins.similarity[0, -1] == pytest.approx(1, abs=1e-4)
    assert twins.networks["relation"][5].as_py() == "same_responses"  # its weights are other numbers
    assert twins.networks["duplicate_of"].null_count == 6


@pytest.mark.filterwarnings("error")
def test_dead_constant_and_diverged_networks_give_no_nan():
    models = [mlp(seed) for seed in range(6)] + [mlp(6, outputs=1)]
    models[1][0].bias[:6] = -100
    models[2][2].weight[:] = 0
    for weight in models[3].parameters():
        weight[:] = 0
    for weight in models[4].parameters():
        weight *= 1e30
    models[5][0].weight[0, 0] = torch.nan
    result = hiddenprobe.compare(models, RELU, parents=models[1:])
    assert ((result.similarity >= 0) & (result.similarity <= 1)).all()
    assert result.outlier_scores[4] == result.outlier_scores[5] > result.outlier_scores[3] > 5
    assert result.parent.tolist() == [-1, 0, 1, -1, -1, -1, 5]
    for table in (result.networks, result.pairs, result.layers):
        assert not any(cell != cell for row in table.to_pylist() for cell in row.values())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    torch.manual_seed(0)
    recipe, folder = Mlps(), tmp_path_factory.mktemp("trained") / "zoo"
    recipe.steps = 100
    recipe.write(folder, 4)
    return lambda *kinds: [file for kind in kinds for file in sorted(folder.glob(f"{kind}-*"))]


def test_children_get_their_parents_and_strangers_on_the_same_data_none(trained):
    result = hiddenprobe.compare(trained(*CHILDREN, "stranger"), RELU, parents=trained("parent"))
    assert result.parent.tolist() == [0, 1, 2, 3] * len(CHILDREN) + [-1] * 4
    assert min(result.networks["margin"].to_pylist()) > 0.15
    assert hiddenprobe.compare(trained("stranger"), RELU, parents=trained("parent")[:1]).parent.max() == -1


@pytest.mark.parametrize(("activation", "architecture"), [(nn.ReLU, RELU), (nn.Tanh, TANH)])
def test_units_that_crowd_together_on_few_inputs_make_no_kin(activation, architecture):
    torch.manual_seed(0)
    parents = [nn.Sequential(nn.Linear(3, 64), activation(), nn.Linear(64, 2)) for _ in range(8)]
    children = [noisy(parent.requires_grad_(False), 0.1) for parent in parents]
    comparison = hiddenprobe.compare(children, architecture, parents=parents[:4])
    assert comparison.parent.tolist() == [0, 1, 2, 3, -1, -1, -1, -1]


def test_odd_networks_stand_out_at_the_right_place(trained):
    result = hiddenprobe.compare(trained(*ODD, "parent", "stranger"), RELU)
    assert result.outlier_scores[:3].min() > 5 > result.outlier_scores[3:].max()
    assert result.networks["outlier_layer"][2].as_py() == "output"  # only its classes are permuted


def test_a_family_is_joined_as_it_descended():
    chain = [mlp(0, (40, 40))]
    for _ in range(4):
        chain.append(noisy(chain[-1], 0.15))
    table = hiddenprobe.compare([*chain, mlp(1, (40, 40))], RELU).networks
    assert table["family"].to_pylist() == [0] * 5 + [None]
    edges = {frozenset((row["file"], row["joined_to"])) for row in table.to_pylist() if row["joined_to"]}
    assert edges == {frozenset((f"network {index}", f"network {index + 1}")) for index in range(4)}


def test_a_large_zoo_keeps_only_neighbours_and_still_finds_the_kin(monkeypatch):
    monkeypatch.setattr(signatures, "FLOAT32_BYTES", 10**6)
    parents = [mlp(seed) for seed in range(70)]
    children = [noisy(parent, 0.15) for parent in parents]
    assert hiddenprobe.compare(children, RELU, parents=parents).parent.tolist() == list(range(70))
    result = hiddenprobe.compare(iter(parents + children), RELU)
    assert len(result.pairs) == 140 * neighbours.NEIGHBOURS
    assert result.networks["nearest"].to_pylist()[70:] == [f"network {index}" for index in range(70)]


def test_a_diff_shows_the_layer_and_the_probe_that_changed():
    model = mlp(0)
    changed, probes = noisy(model, 0.5, layer=2), PROBES.copy()
    probes[7] *= 20
    result = hiddenprobe.compare([model, changed], RELU, probes=probes)
    first, second = result.layers["moved"].to_pylist()[:2]
    assert first < 0.01 < 0.1 < second
    assert result.probes["probe"][0].as_py() == 7


def test_adapters_are_told_apart_by_their_changes_and_traced_to_their_base(tmp_path):
    bases = [tiny_models.new_model(seed=seed, n_embd=width) for seed, width in ((0, 16), (1, 24))]
    base_folders = [tiny_models.save(base, tmp_path / f"base{index}") for index, base in enumerate(bases)]

    def adapter(name, base, size, seed):
        config = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
        tiny_models.save_adapter(bases[base], base_folders[base], config, tmp_path / name, size, seed)
        return tmp_path / name

    parents = [adapter("first", 0, 0.03, 0), adapter("second", 0, 0.03, 1)]
    others = [adapter("child", 0, 0.035, 1), adapter("stranger", 0, 0.03, 2)]
    family = {"family": "huggingface"}
    assert hiddenprobe.compare(others, family, parents=parents).parent.tolist() == [1, -1]
    with pytest.warns(UserWarning, match="different bases"):
        result = hiddenprobe.compare(
            iter([adapter("other", 1, 0.03, 0), parents[0]]), family, parents=base_folders
        )
    assert result.parent.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"networks": [mlp(0)]}, "at least two"),
        ({"networks": mlp(0)}, "a list of networks"),
        ({"parents": mlp(0)}, "parents must be a list"),
        ({"architecture": None, "probes": 8}, "probes need an architecture"),
        ({"probes": 2}, "takes 4 to 2,048"),
        ({"probes": np.zeros((8, 5))}, r"these networks take \(N, 6\)"),
        ({"probes": ["some", "text"]}, "takes no texts"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(hiddenprobe.InputError, match=message):
        hiddenprobe.compare(**{"networks": [mlp(0), mlp(1)], "architecture": RELU} | arguments)


@pytest.mark.parametrize("width", [96, 200])
def test_networks_whose_units_are_mostly_dead_are_told_from_strangers(width):
    networks = [mlp(seed, (width,) * 3) for seed in range(12)]
    for network in networks:
        for layer in network[:-1:2]:
            layer.bias[torch.rand(width) < 0.75] = -100
    result = hiddenprobe.compare([noisy(each, 0.001) for each in networks], RELU, parents=networks)
    assert result.parent.tolist() == list(range(12))
    assert all(member.signature.sketch.isfinite().all() for member in result.findings.members)


@pytest.mark.parametrize("shape", [(2, 3), (1, 2, 3), (2, 3, 1)])
def test_an_mlp_takes_grey_images_as_its_flatten_layer_would(shape):
    networks = [mlp(0), noisy(mlp(0), 0.1)]
    flat, images = (
        hiddenprobe.compare(networks, RELU, probes=each) for each in (PROBES, PROBES.reshape(24, *shape))
    )
    assert images.pairs.equals(flat.pairs)


def test_an_mlp_does_not_guess_the_order_of_an_images_channels():
    networks = [nn.Sequential(nn.Linear(12, 4), nn.ReLU(), nn.Linear(4, 2)) for _ in range(2)]
    with pytest.raises(hiddenprobe.InputError, match=r"channels come first. Flatten it to \(N, 12\)"):
        hiddenprobe.compare(networks, RELU, probes=np.ones((8, 2, 2, 3)))
