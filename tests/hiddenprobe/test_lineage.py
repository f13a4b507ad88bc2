"""What `hiddenprobe.compare` claims of two networks, on what evidence, and a run's timeline."""

import copy
import json

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hiddenprobe
from benchmarks.lineage import timelines
from benchmarks.lineage.zoos import Mlps
from hiddenprobe.comparison import fingerprints
from hiddenprobe.io.formats import streaming
from tests.hiddenprobe.test_compare import RELU, mlp, noisy
from tests.support import tiny_models

EITHER = pytest.mark.parametrize("architecture", [None, RELU], ids=["weights", "both"])


def row_of(network, candidate, architecture=None):
    return hiddenprobe.compare([network], architecture, parents=[candidate]).networks.to_pylist()[0]


def reordered(model, first=0, second=2, bias=True):
    model = copy.deepcopy(model)
    order = torch.randperm(len(model[first].weight))
    model[first].weight[:] = model[first].weight[order]
    if bias:
        model[first].bias[:] = model[first].bias[order]
    if second:
        model[second].weight[:] = model[second].weight[:, order]
    return model


@pytest.mark.parametrize("whole_bytes", [0, 2**24], ids=["streamed", "whole"])
def test_equal_weights_are_identical_in_any_format_names_and_order(tmp_path, monkeypatch, whole_bytes):
    monkeypatch.setattr(streaming, "WHOLE_BYTES", whole_bytes)
    model = mlp(0, (20, 20)).bfloat16().float()
    state = model.state_dict()
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{key}": state[key] for key in state}}, tmp_path / "a.ckpt"
    )
    save_file({f"net.dense{key}": state[key].bfloat16() for key in state}, tmp_path / "b.safetensors")
    np.savez(tmp_path / "c.npz", **{key.replace("weight", "kernel"): state[key].numpy().T for key in state})
    torch.save({f"w{index}": tensor.t() for index, tensor in enumerate(state.values())}, tmp_path / "d.pt")
    torch.save(reordered(reordered(model), 2, 4).state_dict(), tmp_path / "e.pt")
    shards = {key: f"f-{key[0]}.safetensors" for key in state}
    for shard in set(shards.values()):
        save_file({key: state[key] for key in state if shards[key] == shard}, tmp_path / shard)
    (tmp_path / "f.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    table = hiddenprobe.compare(tmp_path).networks
    assert table["relation"].to_pylist() == ["identical"] * 6
    assert table["duplicate_of"].to_pylist()[1:] == [str(tmp_path / "a.ckpt")] * 5
    assert table["witnesses"].to_pylist() == ["weights"] * 6


def test_chunks_change_no_hash(monkeypatch):
    tensors = [("conv.weight", np.random.default_rng(0).normal(size=(40, 7, 3, 3)).astype(np.float32))]
    whole = fingerprints.fingerprint_of(tensors)
    monkeypatch.setattr(fingerprints, "CHUNK", 512)
    chunked = fingerprints.fingerprint_of(tensors)
    assert whole.digests == chunked.digests
    np.testing.assert_array_equal(whole.unit_hashes, chunked.unit_hashes)


def test_channels_may_be_reordered_through_a_norm_and_a_flatten():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.Flatten(), nn.Linear(24, 3))
    state, order = (
        {key: torch.rand(value.shape) for key, value in model.state_dict().items()},
        torch.arange(6).roll(2),
    )
    moved = {key: value[order] if value.shape[:1] == (6,) else value for key, value in state.items()}
    moved["3.weight"] = state["3.weight"].view(3, 6, 4)[:, order].flatten(1)
    assert row_of(moved, state)["relation"] == "identical"
    assert row_of(moved | {"1.running_var": state["1.running_var"]}, state)["relation"] != "identical"


def swapped_layers(model):
    return nn.Sequential(model[0], model[1], model[4], model[3], model[2], *model[5:])


def transposed_layer(model):
    model = copy.deepcopy(model)
    model[2].weight[:] = model[2].weight.T.clone()
    return model


def one_bit(model):
    model = copy.deepcopy(model)
    model[2].weight[3, 4] = model[2].weight[3, 4].nextafter(torch.tensor(9.0))
    return model


@EITHER
@pytest.mark.parametrize(
    "changed",
    [
        one_bit,
        swapped_layers,
        transposed_layer,
        lambda model: reordered(model, second=None),
        lambda model: reordered(model, bias=False),
        lambda model: reordered(model, 6, None),  # its classes
        lambda model: nn.Sequential(*model[:4], *copy.deepcopy(model[2:])),  # a layer twice
        lambda model: copy.deepcopy(model).half().float(),
    ],
)
def test_the_same_numbers_in_other_places_are_not_identical(changed, architecture):
    model = mlp(0, (20, 20, 20), outputs=8)
    row = row_of(changed(model), model, architecture)
    assert row["relation"] != "identical"
    assert row["duplicate_of"] is None


def test_layers_that_were_swapped_and_renamed_are_not_identical():
    model = mlp(0, (20, 20, 20))
    renamed = {key.replace("weight", "w"): value for key, value in swapped_layers(model).state_dict().items()}
    assert row_of(renamed, model)["relation"] == "related"


def test_a_backdoor_that_is_silent_on_the_probes_has_the_same_responses_and_is_no_duplicate():
    clean = mlp(0)
    clean[0].bias[0] = -50
    backdoored = copy.deepcopy(clean)
    backdoored[0].weight[0], backdoored[2].weight[:, 0] = 5, 10
    assert not torch.allclose(clean(torch.full((6,), 2.0)), backdoored(torch.full((6,), 2.0)))
    table = hiddenprobe.compare([clean, backdoored], RELU).networks
    assert table["relation"].to_pylist() == ["same_responses"] * 2
    assert table["duplicate_of"].null_count == 2


def test_a_candidate_is_only_related_and_the_witnesses_may_disagree():
    parent = mlp(0, (40, 40))
    row = row_of(noisy(parent, 0.1), parent, RELU)
    assert (row["relation"], row["parent"]) == ("related", "parent 0")
    assert row["evidence"].count("strangers") == 2
    assert "disagree" not in row["evidence"]
    hidden = reordered(reordered(noisy(parent, 0.1)), 2, 4)
    assert "only the responses" in row_of(hidden, parent, RELU)["evidence"]


def test_the_correlation_of_weights_equals_a_plain_one():
    def plain(layer):
        matrix = layer.weight.double()
        left, _, right = torch.linalg.svd(matrix - matrix.mean(0) - matrix.mean(1, True) + matrix.mean())
        rank = min(matrix.shape) - 1
        return (left[:, :rank] @ right[:rank]).flatten() / rank**0.5

    first = mlp(0, (12,), outputs=9)
    second = noisy(first, 0.5)
    correlations = [float(plain(first[index]) @ plain(second[index])) for index in (0, 2)]
    expected = np.average(correlations, weights=[5 * 11, 8 * 11])
    assert hiddenprobe.compare([first, second]).similarity[0, 1] == pytest.approx(expected, abs=3e-3)


@EITHER
def test_two_strangers_are_seldom_relatives_and_a_weak_kinship_is_found(architecture):
    alarms = [row_of(mlp(seed), mlp(seed + 100), architecture)["relation"] for seed in range(40)]
    assert alarms == [None] * 40
    parent = mlp(0, (64, 64, 64))
    pair = hiddenprobe.compare([parent, noisy(parent, 3)], architecture).pairs.to_pylist()[0]
    assert pair["weight_correlation"] < 0.3
    assert pair["relation"] == "related"


def test_linear_models_that_learn_the_same_are_no_relatives():
    first = nn.Sequential(nn.Linear(30, 10)).requires_grad_(False)
    assert row_of(noisy(first, 0.3), first, RELU)["relation"] is None


@EITHER
def test_only_a_later_step_of_the_same_run_is_derived(tmp_path, architecture):
    start = mlp(0)
    for run in ("a", "b"):  # of one seed
        model = noisy(start, 0.2)
        for step in (10, 20):
            torch.save((model := noisy(model, 0.05)).state_dict(), tmp_path / f"{run}-step{step}.pt")
    torch.save(mlp(1).state_dict(), tmp_path / "a-step30.pt")
    relations = hiddenprobe.compare(tmp_path, architecture).networks["relation"].to_pylist()
    assert relations == ["related", "derived", None, "related", "derived"]
    for network, candidate in (("b-step20", "a-step10"), ("a-step10", "a-step20")):
        assert row_of(tmp_path / f"{network}.pt", tmp_path / f"{candidate}.pt")["relation"] == "related"


def test_a_stated_base_counts_only_if_the_weights_bear_it_out(tmp_path):
    base = tiny_models.new_model(seed=0).requires_grad_(False)
    child = copy.deepcopy(base)
    for weight in child.parameters():
        weight += 0.005 * torch.randn_like(weight)
    for name, model in {"base": base, "child": child, "liar": tiny_models.new_model(seed=1)}.items():
        tiny_models.save(model, tmp_path / name)
        if name != "base":
            (tmp_path / name / "README.md").write_text("---\nbase_model: base\n---\n# A card: [")
    child, liar = hiddenprobe.compare(tmp_path, parents=[tmp_path / "base"]).networks.to_pylist()
    assert (child["relation"], liar["relation"]) == ("derived", None)
    assert "do not confirm it" in liar["evidence"]
    assert row_of(tmp_path / "base", tmp_path / "child")["relation"] == "related"


def test_a_network_that_takes_other_inputs_is_compared_by_its_weights():
    wider = mlp(0, (30, 30))
    wider[0] = nn.Linear(9, 30)
    with pytest.warns(UserWarning, match="network 1 takes other inputs than network 0"):
        table = hiddenprobe.compare([mlp(0, (30, 30)), wider, mlp(1)], RELU).networks
    assert table["witnesses"].to_pylist() == ["weights and responses", "weights", "weights and responses"]
    assert table["family"].to_pylist() == [0, 0, None]


def test_two_crowds_of_near_copies_are_one_family_if_they_are_related():
    first = mlp(0)
    crowds = [noisy(centre, 0.01) for centre in (first, noisy(first, 0.3)) for _ in range(35)]
    assert set(hiddenprobe.compare(crowds).networks["family"].to_pylist()) == {0}


@pytest.mark.parametrize("strangers", [1, 5])
def test_a_long_run_makes_no_outliers_of_the_others(strangers):
    torch.manual_seed(0)
    recipe = Mlps()
    others = [recipe.trained(recipe.new(), 80, recipe.lr) for _ in range(strangers)]
    run = [recipe.trained(recipe.new(), 80, recipe.lr)]
    for _ in range(25):
        run.append(recipe.trained(run[-1], 2, recipe.lr / 3))
    assert hiddenprobe.compare(run + others, RELU).outlier_scores.max() < 5
    if strangers > 1:
        assert hiddenprobe.compare([recipe.new(), *run, *others], RELU).outlier_scores[0] > 5


@pytest.mark.parametrize("schedule", timelines.SCHEDULES)
@pytest.mark.parametrize("fault", ["none", "rate times 30", "layer reset"])
def test_a_spoiled_run_jumps_at_the_right_step_and_a_clean_one_never(tmp_path, schedule, fault):
    torch.manual_seed(0)
    timelines.train(Mlps(), "Adam", schedule, fault, tmp_path)
    expected = None if fault == "none" else timelines.SPOILED * timelines.STEPS_BETWEEN
    assert timelines.first_jump(tmp_path) == expected


def test_a_timeline_has_the_plain_distances_and_says_when_a_layer_settled_or_diverged(tmp_path):
    models = [mlp(0, (40, 40))]
    for size in (0.3, 0.3, 0.01, 0.01, 0.01):
        models.append(noisy(models[-1], size, layer=2))
    models[-1][4].weight[0, 0] = torch.nan
    for epoch, model in enumerate(models):
        torch.save(model.state_dict(), tmp_path / f"epoch={2 * epoch + 5}-val_loss=0.{epoch}.pt")
    table = pl.DataFrame(hiddenprobe.compare(tmp_path).timeline)
    layer = table.filter(layer="2")
    weights = torch.stack([nn.utils.parameters_to_vector(model[2].parameters()) for model in models])
    weights /= weights.norm(dim=1).median()
    assert layer["step"].to_list() == [5, 7, 9, 11, 13, 15]
    np.testing.assert_allclose(layer["from_last"][1:], weights.diff(dim=0).norm(dim=1), rtol=0.12)
    np.testing.assert_allclose(layer["from_first"], (weights - weights[0]).norm(dim=1), rtol=0.12)
    assert layer["settled"].to_list() == [False, False, True, True, True, True]
    assert table.filter("jumped").select("step", "layer").rows() == [(15, "4")]
