"""The training loop of every method."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch

from hiddenprobe.errors import InputError, RunError
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.batch import upload
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.storage import Location
from hiddenprobe.training import checkpoint, metrics
from hiddenprobe.training.checkpoint import History
from hiddenprobe.training.examples import Examples
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.predictor import Predictor
from hiddenprobe.zoo.info import ZooInfo

EVAL_BATCH = 32

# Called with the history and the share of steps done, after every evaluation and every epoch.
Observer = Callable[[History, float], None]


def new_predictor(method: MethodSpec, zoo: ZooInfo, bank: Bank | None, seed: int) -> Predictor:
    torch.manual_seed(seed)
    return Predictor(method, zoo, bank)


def fit(
    predictor: Predictor,
    train: Examples,
    val: Examples,
    seed: int,
    state: Location | None = None,
    observe: Observer = lambda history, done: None,
) -> History:
    """Train `predictor`, and leave it at the weights that scored best on `val` (the last, if it is empty).

    Batches and dropout depend on the seed and the epoch alone, so a fit that goes on from its `state` file
    equals one that was never stopped.
    """
    if not len(train):
        raise InputError("the zoo has no networks in its train split.")
    settings, device = predictor.method.settings, predictor.label_mean.device
    train, val = train.prepared_for(predictor.model), val.prepared_for(predictor.model)
    predictor.calibrate(train.labels)
    labels = torch.tensor(train.labels, dtype=predictor.label_mean.dtype, device=device)
    per_epoch = math.ceil(len(train) / settings.batch_size)
    total = min(limit for limit in (settings.steps, settings.epochs and settings.epochs * per_epoch) if limit)
    optimiser = Optimiser(predictor, total)
    history = checkpoint.restore(state, predictor, optimiser) if state else History()
    clock, began = optimiser.clock, time.perf_counter() - history.seconds

    while clock.step < total:
        rng = np.random.default_rng([seed, clock.step // per_epoch])
        order = rng.permutation(len(train))
        torch.manual_seed(rng.integers(2**63))
        batches = np.split(order, range(settings.batch_size, len(order), settings.batch_size))
        # Summed on the device, so that no step waits for it.
        losses = torch.tensor(history.loss, dtype=torch.float64, device=device)
        predictor.train()
        for rows in batches[: total - clock.step]:
            loss = predictor(train.take(rows), labels[upload(rows, device)])
            loss.backward()
            optimiser.step()
            losses += loss.detach()
            history.loss_steps += 1
            if clock.step % (settings.eval_every or per_epoch) == 0 or clock.step == total:
                history.loss, history.seconds = float(losses), time.perf_counter() - began
                _evaluate(optimiser, val, history, clock.step / per_epoch)
                losses.zero_()
                predictor.train()
                if clock.step % per_epoch and clock.step < total:
                    observe(history, clock.step / total)
        history.loss, history.seconds = float(losses), time.perf_counter() - began
        if state:
            checkpoint.save(state, predictor, optimiser, history)
        observe(history, clock.step / total)

    predictor.load_state_dict(history.best)
    predictor.eval()
    return history


def _evaluate(optimiser: Optimiser, val: Examples, history: History, epoch: float) -> None:
    predictor, step = optimiser.averaged, optimiser.clock.step
    predictions = predictor.predict(val.batches(EVAL_BATCH))
    if not math.isfinite(history.loss) or not np.isfinite(predictions).all():
        raise RunError(f"training diverged by step {step}: its numbers are no longer finite. Lower 'lr'.")
    scores = metrics.score(val.labels, predictions) if len(val) else {}
    merit = metrics.merit(scores) if scores else (float(step),)
    optimiser.observe(merit[0])
    if merit > history.best_merit:
        history.best_merit, history.best_step = merit, step
        history.best = {name: tensor.clone() for name, tensor in predictor.state_dict().items()}
    row = {"step": step, "epoch": epoch, "train_loss": history.loss / history.loss_steps}
    row["lr"] = optimiser.last_rate
    history.curve.append(
        row | {f"val_{name}": value for name, value in scores.items() if name != "tau_ceiling"}
    )
    history.loss, history.loss_steps = 0.0, 0
