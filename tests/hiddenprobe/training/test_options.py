"""Every training option, by comparing a whole fit with an ordinary PyTorch loop."""

import copy
import math
import shutil
from functools import cache
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.stats import kendalltau
from torch.optim import AdamW, lr_scheduler, swa_utils
from torch.testing import assert_close

from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.methods.train_settings import Loss, Precision, Schedule, TrainSettings
from hiddenprobe.methods.weights.inputs import observing
from hiddenprobe.training import steps, trainer
from hiddenprobe.training.data import SplitDataset
from tests.support.zoos import alike, batch_of, info_of

SEED = 3
MODULES = alike("mlp", ["tanh"], 18)
# In tenths, so that a batch can hold equal labels, which the ranking loss leaves out.
LABELS = np.random.default_rng(0).integers(1, 10, 18) / 10
TRAIN, VAL = slice(10), slice(10, 18)

OPTIONS = {*TrainSettings.model_fields, "probe_lr", "probe_min_lr", "probe_seed"}
# Twelve steps, in which the last batch of each epoch is short.
BASE = {"probes": 3, "width": 16, "epochs": 4, "batch_size": 4, "lr": 0.01, "schedule": "constant"}
COSINE = {"schedule": "cosine"}
PLATEAU = {"schedule": "plateau", "eval_every": 1, "plateau_patience": 1}
# An option, its value, and the other settings that it needs in order to matter.
CASES = [
    ("epochs", 2, {}),
    ("epochs", 2, COSINE | {"steps": 11}),
    ("steps", 7, COSINE),
    ("batch_size", 3, {}),
    ("lr", 0.003, {}),
    ("weight_decay", 0.5, {}),
    ("amsgrad", True, {"epochs": 15}),  # it acts only once gradients have shrunk
    ("clip", 0.2, {}),
    ("schedule", "constant", PLATEAU),
    ("schedule", "cosine", {}),
    ("schedule", "plateau", {"eval_every": 1, "plateau_patience": 1}),
    ("warmup_steps", 4, {}),
    ("warmup_steps", 4, COSINE | {"warmup_share": 0.2, "probe_lr": 0.05}),
    ("warmup_steps", 2, PLATEAU),
    ("warmup_share", 0.45, COSINE | {"warmup_steps": 2}),
    ("warmup_lr", 0.004, {"warmup_steps": 4}),
    ("min_lr", 0.004, COSINE),
    ("min_lr", 0.004, PLATEAU),
    ("plateau_factor", 0.2, PLATEAU),
    ("plateau_patience", 0, PLATEAU),
    ("plateau_patience", 2, PLATEAU),
    ("eval_every", 5, {}),
    ("ema", 0.8, {}),
    ("ema", 0.8, PLATEAU),
    ("loss", "mse", {"loss": "bce"}),
    ("loss", "standardised-mse", {}),
    ("loss", "sigmoid-mse", {}),
    ("loss", "bce", {}),
    ("ranking_weight", 0.3, {}),
    ("ranking_weight", 0.3, {"loss": "sigmoid-mse"}),
    # One step, since after it a weight's last bit could decide how it is rounded to bfloat16.
    ("precision", "bfloat16", {"steps": 1}),
    ("precision", "float32", {"steps": 1, "precision": "bfloat16"}),
    ("probe_lr", 0.05, {}),
    ("probe_lr", 0.05, PLATEAU),
    ("probe_min_lr", 0.004, COSINE),
    ("probe_min_lr", 0.0, COSINE | {"min_lr": 0.004}),
]


def new_predictor(settings, name="probegen", seed=SEED):
    zoo = info_of(MODULES)
    return trainer.new_predictor(resolve_method(name, settings, zoo=zoo.traits), zoo, None, seed)


def examples(split, dtype=torch.float32):
    return SplitDataset(pa.table({"label": LABELS[split]}), batch_of(MODULES[split]).to(dtype).take)


def plain_optimiser(parameters, lr, min_lr, settings, total_steps, **adamw_options):
    """Return AdamW, a scheduler for each step, and one for each evaluation. Either may be None."""
    optimiser, every_step, plateau = AdamW(parameters, lr, **adamw_options), None, None
    warmup_steps = max(settings.warmup_steps, math.floor(settings.warmup_share * total_steps))
    if warmup_steps:
        every_step = lr_scheduler.LinearLR(optimiser, settings.warmup_lr / lr, total_iters=warmup_steps)
    if settings.schedule == "cosine":
        cosine = lr_scheduler.CosineAnnealingLR(optimiser, total_steps - warmup_steps, min_lr)
        if warmup_steps:
            every_step = lr_scheduler.SequentialLR(optimiser, [every_step, cosine], [warmup_steps])
        else:
            every_step = cosine
    if settings.schedule == "plateau":
        factor, patience = settings.plateau_factor, settings.plateau_patience
        plateau = lr_scheduler.ReduceLROnPlateau(
            optimiser, "max", factor, patience, threshold=0, min_lr=min_lr, eps=0
        )
    return optimiser, every_step, plateau


def plain_optimisers(model, settings, total_steps):
    """Return one for the readout, and one for any probes, which get neither weight decay nor AMSGrad."""
    readout = getattr(model, "readout", model)
    options = {"weight_decay": settings.weight_decay, "amsgrad": settings.amsgrad}
    groups = [
        plain_optimiser(readout.parameters(), settings.lr, settings.min_lr, settings, total_steps, **options)
    ]
    if readout is not model:
        lr = settings.lr if settings.probe_lr is None else settings.probe_lr
        min_lr = settings.min_lr if settings.probe_min_lr is None else settings.probe_min_lr
        groups.append(
            plain_optimiser(model.probes.parameters(), lr, min_lr, settings, total_steps, weight_decay=0)
        )
    return zip(*groups, strict=True)


def plain_loss(outputs, labels, settings):
    if settings.loss == "bce":
        losses = -labels * outputs.sigmoid().log() - (1 - labels) * (1 - outputs.sigmoid()).log()
    elif settings.loss == "sigmoid-mse":
        losses = (outputs.sigmoid() - labels) ** 2
    elif settings.loss == "standardised-mse":
        losses = (outputs - (labels - LABELS[TRAIN].mean()) / LABELS[TRAIN].std()) ** 2
    else:
        losses = (outputs - labels) ** 2
    pairs = [
        (low, high) for low in range(len(labels)) for high in range(len(labels)) if labels[low] < labels[high]
    ]
    misordering = sum((1 + (outputs[low] - outputs[high]).exp()).log() for low, high in pairs)
    return losses.mean() + settings.ranking_weight * misordering / max(len(pairs), 1)


@torch.no_grad()
def plain_predictions(model, networks, settings):
    outputs = model.eval()(networks)[:, 0]
    if settings.loss in ("bce", "sigmoid-mse"):
        return outputs.sigmoid().numpy()
    if settings.loss == "standardised-mse":
        return outputs.numpy() * LABELS[TRAIN].std() + LABELS[TRAIN].mean()
    return outputs.numpy()


def shuffled_batches(settings):
    batches = []
    for epoch in range(settings.epochs or settings.steps):
        order = np.random.default_rng([SEED, epoch]).permutation(len(LABELS[TRAIN]))
        for start in range(0, len(order), settings.batch_size):
            batches.append(order[start : start + settings.batch_size])
    return batches[: settings.steps]


def plain_fit(model, settings, dtype):
    """Return the learning curve, and the weights of its best row."""
    train_networks, val_networks = (batch_of(MODULES[split]).to(dtype) for split in (TRAIN, VAL))
    labels = torch.tensor(LABELS[TRAIN], dtype=dtype)
    with observing(model.eval()):  # a model that standardises its inputs measures them here
        model(train_networks)
    batches = shuffled_batches(settings)
    eval_every = settings.eval_every or math.ceil(len(labels) / settings.batch_size)
    optimisers, step_schedulers, plateau_schedulers = plain_optimisers(model, settings, len(batches))
    evaluated = model
    if settings.ema:
        average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(settings.ema))
        average.update_parameters(model)  # it starts from the initial weights
        evaluated = average.module

    curve, losses, checkpoints = [], [], {}
    for step, rows in enumerate(batches, 1):
        model.train().zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=settings.precision == "bfloat16"):
            outputs = model(train_networks.take(rows))[:, 0]
        loss = plain_loss(outputs.to(dtype), labels[rows], settings)
        loss.backward()
        losses.append(loss.item())
        if settings.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        lr = optimisers[0].param_groups[0]["lr"]
        for optimiser in optimisers:
            optimiser.step()
        for scheduler in filter(None, step_schedulers):
            scheduler.step()
        if settings.ema:
            average.update_parameters(model)

        if step % eval_every == 0 or step == len(batches):
            predictions = plain_predictions(evaluated, val_networks, settings)
            tau = kendalltau(LABELS[VAL], predictions).statistic
            mse = np.mean((predictions - LABELS[VAL]) ** 2)
            for scheduler in filter(None, plateau_schedulers):
                scheduler.step(tau)
            curve.append([step, lr, np.mean(losses), mse])
            checkpoints[tau, -mse] = copy.deepcopy(evaluated.state_dict())
            losses = []
    return np.array(curve), checkpoints[max(checkpoints)]


@cache
def plain_curve(dtype, **settings):
    predictor = new_predictor(settings).to(dtype)
    curve, _ = plain_fit(predictor.model, predictor.method.settings, dtype)
    return curve


def assert_a_fit_equals_the_plain_loop(predictor, dtype=torch.float64):
    """Return the curve: a row of step, learning rate, training loss and validation error."""
    predictor, tolerance = predictor.to(dtype), 1e-6 if dtype == torch.float64 else 1e-5
    expected_curve, expected_weights = plain_fit(
        copy.deepcopy(predictor.model), predictor.method.settings, dtype
    )

    history = trainer.fit(predictor, examples(TRAIN, dtype), examples(VAL, dtype), SEED)

    curve = np.array(
        [[row[name] for name in ("step", "lr", "train_loss", "val_mse")] for row in history.curve]
    )
    np.testing.assert_allclose(curve, expected_curve, rtol=tolerance)
    assert_close(predictor.model.state_dict(), expected_weights, rtol=0, atol=tolerance)
    return curve


@pytest.mark.parametrize(
    ("option", "value", "others"),
    [pytest.param(*case, id=f"{case[0]}={case[1]} {' '.join(case[2])}".strip()) for case in CASES],
)
def test_an_option_does_what_pytorch_does(option, value, others):
    dtype = torch.float32 if option == "precision" else torch.float64  # autocast leaves float64 alone
    curve = assert_a_fit_equals_the_plain_loop(new_predictor(BASE | others | {option: value}), dtype)

    # The value must change the curve by more than the tolerance, or ignoring it would pass too.
    other_curve = plain_curve(dtype, **BASE | others)
    assert curve.shape != other_curve.shape or not np.allclose(curve, other_curve, rtol=2e-5, atol=0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hiddenprobe", {"probes": 3, "width": 8, "picture": 0, "steps": 20}),
        ("statnn", {"width": 8}),
        ("dws", {"width": 4, "depth": 1, "heads": 1, "move_inputs": False, "noise": 0, "entry_dropout": 0}),
        ("mlp", {"depth": 2, "ema": 0.8}),  # the average takes BatchNorm's statistics as they are
    ],
)
def test_a_method_trains_with_its_own_defaults(name, settings):
    assert_a_fit_equals_the_plain_loop(new_predictor({"steps": 8, "batch_size": 5} | settings, name))


def test_steps_run_in_bfloat16_and_predictions_in_float32():
    predictor, calls = new_predictor(BASE | {"precision": "bfloat16"}), set()
    predictor.model.readout.register_forward_hook(
        lambda readout, inputs, output: calls.add((readout.training, output.dtype))
    )
    trainer.fit(predictor, examples(TRAIN), examples(VAL), SEED)
    assert calls == {(True, torch.bfloat16), (False, torch.float32)}


def test_pretraining_has_a_warm_up_and_a_schedule_of_its_own():
    settings = {"size": "small", "pretraining": 0.5, "steps": 8, "eval_every": 1, "side": 4}
    settings |= {"lr": 0.004, "schedule": "cosine", "warmup_steps": 2, "warmup_lr": 0.002}
    history = trainer.fit(new_predictor(settings, "nft"), examples(TRAIN), examples(VAL), SEED)
    assert [row["lr"] for row in history.curve] == pytest.approx([0.002, 0.003, 0.004, 0.002] * 2)


def test_probe_seed_draws_the_probes_and_nothing_else():
    def initial_weights(probe_seed, seed):
        model = new_predictor(BASE | {"probe_seed": probe_seed}, seed=seed).model
        return model.probes()["input"], model.readout.head[0].weight

    def what_is_equal(first, second):
        return [torch.equal(*pair) for pair in zip(first, second, strict=True)]

    assert what_is_equal(initial_weights(0, seed=1), initial_weights(0, seed=2)) == [True, False]
    assert what_is_equal(initial_weights(0, seed=1), initial_weights(5, seed=1)) == [False, True]
    assert what_is_equal(initial_weights(None, seed=1), initial_weights(None, seed=2)) == [False, False]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_compile_runs_inductors_code_in_steps_and_not_in_predictions(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    from torch._inductor import config
    from torch._inductor.output_code import CompiledFxGraph

    calls, run_graph = [], CompiledFxGraph.__call__

    def run_and_record(graph, inputs):
        calls.append(graph)
        return run_graph(graph, inputs)

    monkeypatch.setattr(CompiledFxGraph, "__call__", run_and_record)
    monkeypatch.setattr(config, "compile_threads", 1)  # no pool of processes
    # With the probes as parameters and batches of one size, there is one graph forward and one backward.
    settings = BASE | {"generator": "direct", "batch_size": 5, "epochs": 2}

    assert_a_fit_equals_the_plain_loop(new_predictor(settings))
    assert not calls
    for ema in (None, 0.8):
        predictor = new_predictor(settings | {"compile": True, "ema": ema})
        assert_a_fit_equals_the_plain_loop(predictor)
        assert len(calls) == 2 * 4  # both graphs in each step, and neither in an evaluation
        calls.clear()
        steps.predict(predictor, examples(VAL, torch.float64))
        assert not calls


def test_every_option_and_every_choice_has_a_case():
    tested_apart = {"probe_seed", "compile"}
    assert {option for option, _, _ in CASES} | tested_apart == OPTIONS
    for name, choices in (("schedule", Schedule), ("loss", Loss), ("precision", Precision)):
        assert {value for option, value, _ in CASES if option == name} == set(get_args(choices))
