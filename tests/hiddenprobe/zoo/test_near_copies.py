"""Checkpoints of one run lie on one side of a split, though nobody said which they are."""

import re
import warnings

import numpy as np
import pytest
import torch

import hiddenprobe
from benchmarks.training_runs import ARCHITECTURE, train_runs
from hiddenprobe.api.networks import read
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.zoo import near_copies as search
from hiddenprobe.zoo.sketches import sketch_of
from tests.support.models import mlp, shifted_mlps

QUICK = {"probes": 8}
TANH = {"family": "mlp", "activation": "tanh"}


def groups_of(states, architecture=ARCHITECTURE):
    config = parse_config(architecture)
    networks = [read(state, "network", config) for state in states]
    sizes = np.array([network.architecture.size for network in networks])
    return search.near_copies(np.stack(list(map(sketch_of, networks))), sizes)


def same_partition(first, second):
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def fit(*arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        predictor = hiddenprobe.fit(*arguments, **QUICK, **options)
    return predictor, " ".join(str(warning.message) for warning in caught)


@pytest.fixture(scope="module")
def sweep():
    return tuple(map(list, zip(*train_runs(30, 4), strict=True)))


def test_the_distance_between_sketches_is_that_between_the_weights():
    torch.manual_seed(0)
    start, config = mlp(200, 100, 5).state_dict(), parse_config(TANH)
    sketch = sketch_of(read(start, "start", config))
    for size in (1e-4, 1e-2, 0.3):
        moved = {name: each + size * each.std() * torch.randn_like(each) for name, each in start.items()}
        assert np.linalg.norm(sketch_of(read(moved, "moved", config)) - sketch) == pytest.approx(
            size, rel=0.3
        )


@pytest.mark.parametrize("widths", [(32,), (16, 32, 48), tuple(range(16, 40, 2))], ids=["one", "few", "many"])
def test_each_run_is_a_group_whatever_the_shapes(widths):
    runs, states, _ = zip(*train_runs(12, 4, widths=widths), strict=True)
    assert same_partition(groups_of(states), runs)


@pytest.mark.parametrize("widths", [(32,), (16, 32, 48)], ids=["one shape", "three"])
def test_fine_tunes_of_one_base_split_and_their_checkpoints_do_not(widths):
    torch.manual_seed(0)
    bases, runs, states = [mlp(64, width, 10).state_dict() for width in widths], [], []
    for run in range(24):
        base = bases[run % len(bases)]
        change = {name: 1e-3 * torch.randn_like(tensor) for name, tensor in base.items()}
        for step in (0.7, 0.85, 1):
            runs.append(run)
            states.append({name: base[name] + step * change[name] for name in base})
    assert same_partition(groups_of(states), runs)
    assert len(set(groups_of(states[2::3]))) == 24


def test_runs_of_one_seed_that_take_the_same_course_are_told_apart():
    runs, states, _ = map(
        np.array, zip(*train_runs(30, 4, shares_start=True, rates=(3e-3, 4e-3)), strict=True)
    )
    groups, is_next_epoch = groups_of(states), np.diff(runs) == 0
    assert np.bincount(groups).max() <= len(runs) / 4
    assert np.mean(np.diff(groups)[is_next_epoch] == 0) > 0.8


def test_a_zoo_too_large_for_one_block_takes_about_twice_the_pairs_for_twice_the_networks(monkeypatch):
    rng, pairs, distances = np.random.default_rng(0), [], search._distances

    def counting(points, others):
        pairs[-1] += len(points) * len(others)
        return distances(points, others)

    monkeypatch.setattr(search, "MAX_BLOCK", 128)
    monkeypatch.setattr(search, "_distances", counting)
    for count in (2000, 4000):
        pairs.append(0)
        runs = rng.permutation(np.arange(count) // 4)
        sketches = rng.normal(size=(count // 4, 64))[runs] + 0.15 * rng.normal(size=(count, 64))
        assert same_partition(search.near_copies(sketches, np.zeros(count)), runs)
    assert pairs[1] < 2.2 * pairs[0]


def test_a_coin_flip_for_each_run_is_not_learned(sweep):
    runs, states, _ = sweep
    flips = np.random.default_rng(0).permutation(30)[runs] % 2 == 0
    predictor, said = fit(states, flips, ARCHITECTURE)
    assert "the 120 networks form 30 groups" in said
    assert predictor.scores["val"]["roc_auc"] < 0.7
    flattered, _ = fit(states, flips, ARCHITECTURE, groups=range(120))
    assert flattered.scores["val"]["roc_auc"] > 0.95


def test_found_groups_give_the_fit_of_the_true_ones_in_any_order(sweep):
    runs, states, accuracies = sweep
    told, said = fit(states, accuracies, ARCHITECTURE, groups=runs)
    assert not said
    for groups in (None, [run if index % 2 else None for index, run in enumerate(runs)][::-1]):
        found, _ = fit(states[::-1], accuracies[::-1], ARCHITECTURE, groups=groups)
        assert found.scores == told.scores


def test_a_few_runs_are_refused_with_the_way_to_give_groups():
    for count in (1, 3):
        _, states, accuracies = zip(*train_runs(count, 12), strict=True)
        with pytest.raises(hiddenprobe.InputError, match=r"too few to measure a fit on.*`groups`"):
            hiddenprobe.fit(states, accuracies, ARCHITECTURE)


def test_a_given_split_is_kept_and_its_near_copies_are_named(sweep):
    _, states, accuracies = sweep
    predictor, said = fit(states, accuracies, ARCHITECTURE, split=["train", "train", "val", "test"] * 30)
    assert re.search(r"near copy in the train split \(60\)", said)
    assert predictor.predict(states[:1]).embeddings.shape == (1, 60)


def test_equal_weights_share_a_group_and_no_split_may_part_them():
    networks, _ = shifted_mlps(30)
    labels = np.random.default_rng(0).random(30).tolist()
    predictor, said = fit(networks * 2, labels * 2, TANH, groups=range(60))
    assert "Duplicate checkpoints (30)" in said
    assert predictor.scores["val"]["kendall_tau"] < 0.3
    with pytest.raises(hiddenprobe.InputError, match="but they have equal weights"):
        fit(networks * 2, labels * 2, TANH, split=["train"] * 59 + ["test"])


@pytest.mark.parametrize("method", ["hiddenprobe", "probegen"])
def test_a_trial_on_a_few_copies_of_one_network_trains_and_claims_nothing(method):
    (network,), _ = shifted_mlps(1)
    predictor, said = fit([network] * 4, [0, 1, 2, 3], TANH, method=method, epochs=1)
    assert "val split is empty" in said
    assert not predictor.scores
    assert predictor.predict([network]).low is None
    with pytest.raises(hiddenprobe.InputError, match="too few"):
        fit([network] * 5, range(5), TANH, method=method)
