import copy
import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.predictor import saved
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training import trainer
from hiddenprobe.training.loading import load_networks
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.ragged import DiskRaggedTensor
from tests.support.zoos import info_of, padded_table, random_cnns, written

CPU = torch.device("cpu")
MODULES = random_cnns(0, 30)
LABELS = np.random.default_rng(0).random(30)


def examples(folder, file_count=1, budget=2**40):
    parts = {"train": slice(20), "val": slice(20, 30)}
    tables = {split: padded_table(MODULES[part], LABELS[part], split) for split, part in parts.items()}
    return [
        load_networks(written(table, folder, split, file_count), CPU, budget)
        for split, table in tables.items()
    ]


def predictor_for(name, seed=0, **settings):
    method = resolve_method(name, {"size": "small", "batch_size": 8, "epochs": 4, **settings}, {"probes": 3})
    zoo = info_of(MODULES)
    return trainer.new_predictor(
        method, zoo, random_bank(zoo.architecture, 3, 0) if method.cached_capture else None, seed
    )


class Killed(Exception):
    pass


@pytest.mark.parametrize(
    "settings",
    [
        {"dropout": 0.2},
        {"ema": 0.9, "schedule": "plateau", "plateau_patience": 0, "eval_every": 2, "warmup_steps": 2},
    ],
)
def test_a_fit_stopped_part_way_goes_on_from_its_last_epoch_to_the_same_result(tmp_path, settings):
    train, val = examples(tmp_path)
    unbroken = predictor_for("hiddenprobe", **settings)
    expected = trainer.fit(unbroken, train, val, 0)
    state, seen = Location.of(tmp_path / "state"), []

    def die(history, done):
        if done > 0.6:
            raise Killed

    with pytest.raises(Killed):
        trainer.fit(predictor_for("hiddenprobe", **settings), train, val, 0, state, die)
    resumed = predictor_for("hiddenprobe", seed=99, **settings)
    history = trainer.fit(resumed, train, val, 0, state, lambda history, done: seen.append(done))

    assert min(seen) > 0.6
    assert history.curve == expected.curve
    assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_a_zoo_past_its_memory_budget_trains_from_disk_and_resumes_to_the_same_result(tmp_path):
    expected = trainer.fit(predictor_for("hiddenprobe"), *examples(tmp_path), 0)
    train, val = examples(tmp_path, file_count=3, budget=5000)
    state = Location.of(tmp_path / "state")
    assert all(isinstance(store, DiskRaggedTensor) for store in train.stores)
    assert train.take(np.arange(2)).values.numel() == train.stores[0].lengths[:2].sum()

    paused = trainer.fit(predictor_for("hiddenprobe"), train, val, 0, state, pause=2)
    resumed = trainer.fit(predictor_for("hiddenprobe"), train, val, 0, state)

    assert (paused.curve, paused.paused_selection_score[0]) == (
        expected.curve[:2],
        expected.curve[1]["val_kendall_tau"],
    )
    assert (resumed.curve, resumed.paused_selection_score) == (expected.curve, None)


def test_a_truncated_checkpoint_starts_the_fit_over(tmp_path):
    train, val = examples(tmp_path)
    state = Location.of(tmp_path / "state")
    expected = trainer.fit(predictor_for("statnn"), train, val, 0, state)
    state.write(state.read()[:1000])
    assert trainer.fit(predictor_for("statnn"), train, val, 0, state).curve == expected.curve


def test_the_result_follows_the_seed_and_not_the_files(tmp_path):
    def curve(file_count, seed):
        return trainer.fit(
            predictor_for("statnn", seed), *examples(tmp_path / str(file_count), file_count), seed
        ).curve

    assert curve(1, 0) == curve(7, 0) != curve(1, 1)


def test_the_best_validation_weights_are_the_ones_kept(tmp_path):
    train, val = examples(tmp_path)
    predictor = predictor_for("statnn", epochs=30, lr=0.02)
    taus = [row["val_kendall_tau"] for row in trainer.fit(predictor, train, val, 0).curve]
    assert taus[-1] < max(taus)
    assert Regression().score(val.labels, predictor.predict(val.batches(4)))["kendall_tau"] == max(taus)


def test_steps_equal_pytorchs_adamw_with_clipping_and_a_cosine_schedule(tmp_path):
    train, _ = examples(tmp_path)
    ours = predictor_for("hiddenprobe", lr=0.01, probe_lr=0.1, weight_decay=0.3, clip=0.5).double()
    theirs = copy.deepcopy(ours)
    groups = [
        {"params": theirs.model.readout.parameters(), "lr": 0.01, "weight_decay": 0.3},
        {"params": theirs.model.probes.parameters(), "lr": 0.1, "weight_decay": 0},
    ]
    optimiser, adam = Optimiser(ours, 5), torch.optim.AdamW(groups)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 5)
    batch, labels = train.take(np.arange(6)).to(torch.float64), torch.tensor(train.labels[:6])
    for _ in range(5):
        ours(batch, labels).backward()
        optimiser.step()
        ((theirs.model(batch)[:, 0] - labels) ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        adam.step()
        adam.zero_grad()
        schedule.step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_the_plateau_schedule_equals_pytorchs():
    predictor = predictor_for(
        "statnn", schedule="plateau", lr=1, plateau_factor=0.3, plateau_patience=2, min_lr=0.01
    )
    ours, adam = Optimiser(predictor, 100), torch.optim.Adam(predictor.parameters(), 1)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, "max", 0.3, 2, threshold=0, min_lr=0.01)
    for score in np.random.default_rng(0).random(40):
        ours.observe(score)
        theirs.step(score)
        assert ours.learning_rate(1, 0.01) == pytest.approx(adam.param_groups[0]["lr"])
    assert ours.learning_rate(1, 0.01) == 0.01


def test_divergence_is_an_error_with_a_cause(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        trainer.fit(predictor_for("statnn", lr=1e30), *examples(tmp_path), 0)


@pytest.mark.parametrize("name", ["hiddenprobe", "hiddenprobe-cached", "probegen", "statnn"])
def test_a_network_of_huge_weights_is_named_and_the_rate_is_not_blamed(tmp_path, name):
    """A published or built zoo is not checked for these."""
    modules = copy.deepcopy(MODULES[:20])
    for tensor in modules[7].parameters():
        tensor.data.fill_(3e38)
    train = load_networks(
        written(padded_table(modules, LABELS[:20], "train"), tmp_path / "huge", "train", 1), CPU
    )
    with pytest.raises(RunError, match=r"usual: train0007 \(3e\+38\)\. Leave") as raised:
        trainer.fit(predictor_for(name), train, examples(tmp_path)[1], 0)
    assert "'lr'" not in str(raised.value)


@pytest.mark.parametrize("name", ["hiddenprobe", "hiddenprobe-cached", "probegen", "statnn"])
def test_a_saved_predictor_predicts_the_same(tmp_path, name):
    train, val = examples(tmp_path)
    predictor, folder = predictor_for(name, epochs=1), Location.of(tmp_path / "saved")
    trainer.fit(predictor, train, val, 0)
    for file, content in saved.files(predictor).items():
        (folder / file).write(content)
    np.testing.assert_array_equal(
        saved.load(folder).predict(val.batches(4)), predictor.predict(val.batches(4))
    )

    (folder / "predictor.json").write(json.dumps({"format_version": 4}).encode())
    with pytest.raises(InputError, match="format version 4"):
        saved.load(folder)
