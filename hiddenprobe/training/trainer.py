"""The training loop of every method."""

import math
import time
from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.base import Batch, FitsItself
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.batch import upload
from hiddenprobe.predictor.inference import EVAL_BATCH
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.tasks.task import Scores
from hiddenprobe.training import checkpoint, distributed
from hiddenprobe.training.blame import blame_oversized
from hiddenprobe.training.checkpoint import History
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.zoo.info import ZooInfo

SURVEYED = 1024  # training networks, at most

# Called with the history and the share of steps done, after every evaluation and every epoch.
Observer = Callable[[History, float], None]


@exact_float32()
def new_predictor(method: MethodSpec, zoo: ZooInfo, bank: Bank | None, seed: int) -> Predictor:
    torch.manual_seed(seed)
    return Predictor(method, zoo, bank)


@exact_float32()
def fit(
    predictor: Predictor,
    train: SplitDataset,
    val: SplitDataset,
    seed: int,
    state: Location | None = None,
    observe: Observer = lambda history, done: None,
    pause: int | None = None,
) -> History:
    """Train `predictor`, and leave it at the weights that scored best on `val` (the last, if it is empty).

    Batches and dropout depend on the seed and the epoch alone, so a fit that goes on from its `state` file
    equals one that was never stopped. It stops by itself after `pause` epochs. In a team, every worker
    calls this; they split each batch, and the first one saves and observes.
    """
    if not len(train):
        raise InputError("the zoo has no networks in its train split.")
    settings, device = predictor.method.settings, predictor.label_mean.device
    began = time.perf_counter()
    train, val = train.prepared_for(predictor.model), val.prepared_for(predictor.model)
    predictor.calibrate(train.labels, train.sample(SURVEYED, EVAL_BATCH))
    if isinstance(predictor.model, FitsItself):
        history = _fit_at_once(predictor, predictor.model, train, val, seed)
        history.seconds = time.perf_counter() - began
        if distributed.rank() == 0:
            observe(history, 1)
        return history
    labels = torch.tensor(train.labels, dtype=predictor.label_mean.dtype, device=device)
    per_epoch = math.ceil(len(train) / settings.batch_size)
    total = min(limit for limit in (settings.steps, settings.epochs and settings.epochs * per_epoch) if limit)
    optimiser = Optimiser(predictor, total)
    history = checkpoint.restore(state, predictor, optimiser) if state else History()
    model, leads = distributed.wrap_ddp(predictor), distributed.rank() == 0
    clock, began = optimiser.clock, began - history.seconds
    # On the device, so that no step waits for it.
    losses = torch.zeros((), dtype=torch.float64, device=device)

    def catch_up() -> None:
        history.loss += sum(distributed.all_gather(float(losses))) / distributed.world_size()
        history.seconds = time.perf_counter() - began
        losses.zero_()

    while clock.step < total:
        if pause is not None and clock.step >= pause * per_epoch:
            history.paused_merit = predictor.task.selection_score(_validate(optimiser, train, val, history))
            return history
        rng = np.random.default_rng([seed, clock.step // per_epoch])
        order = rng.permutation(len(train))
        torch.manual_seed(rng.integers(2**62) + distributed.rank())
        batches = np.split(order, range(settings.batch_size, len(order), settings.batch_size))
        shares = [distributed.shard_batch(rows) for rows in batches[: total - clock.step]]
        predictor.train()
        for (rows, weight), batch in zip(shares, train.stream([rows for rows, _ in shares]), strict=True):
            losses += take_step(model, optimiser, batch, labels[upload(rows, device)], weight)
            history.loss_steps += 1
            if clock.step % (settings.eval_every or per_epoch) == 0 or clock.step == total:
                catch_up()
                scores = _validate(optimiser, train, val, history)
                _record(optimiser, scores, history, clock.step / per_epoch)
                predictor.train()
                if leads and clock.step % per_epoch and clock.step < total:
                    observe(history, clock.step / total)
        catch_up()
        if leads:
            if state:
                checkpoint.save(state, predictor, optimiser, history)
            observe(history, clock.step / total)

    predictor.load_state_dict(history.best)
    predictor.eval()
    return history


def _fit_at_once(
    predictor: Predictor, model: FitsItself, train: SplitDataset, val: SplitDataset, seed: int
) -> History:
    features = cast(Tensor, train.take(np.arange(len(train))))
    others = cast(Tensor, val.take(np.arange(len(val)))) if len(val) else features[:0]
    mean, scale = float(predictor.label_mean), float(predictor.label_scale)
    model.fit((features, (train.labels - mean) / scale), (others, (val.labels - mean) / scale), seed)
    scores = predictor.task.score(val.labels, predict(predictor, val)) if len(val) else {}
    loss = float(predictor(features, torch.tensor(train.labels).to(predictor.label_mean)))
    row = {"step": 1, "epoch": 1.0, "train_loss": loss} | _named(scores)
    return History([row], best_step=1, best_merit=predictor.task.selection_score(scores))


def _named(scores: Scores) -> Scores:
    return {f"val_{name}": value for name, value in scores.items() if name != "tau_ceiling"}


@exact_float32()
def fit_range_detector(predictor: Predictor, train: SplitDataset) -> None:
    """Tell a finished predictor the range of the networks that it was trained on."""
    predictor.familiar.cover(predictor.model, train.sample(SURVEYED, EVAL_BATCH))


def take_step(
    model: nn.Module, optimiser: Optimiser, batch: Batch, labels: Tensor, weight: float = 1
) -> Tensor:
    loss = model(batch, labels, optimiser.pretraining)
    loss = loss if weight == 1 else loss * weight
    loss.backward()
    optimiser.step()
    return loss.detach()


def predict(predictor: Predictor, examples: SplitDataset) -> np.ndarray:
    """A prediction for each example. A team splits the batches, so each network is run exactly once."""
    batches = examples.cut(EVAL_BATCH)
    start, stop = (
        len(batches) * place // distributed.world_size()
        for place in (distributed.rank(), distributed.rank() + 1)
    )
    return np.concatenate(distributed.all_gather(predictor.predict(examples.stream(batches[start:stop]))))


def _validate(optimiser: Optimiser, train: SplitDataset, val: SplitDataset, history: History) -> Scores:
    distributed.broadcast_buffers(optimiser.averaged)
    predictions = predict(optimiser.averaged, val)
    if not math.isfinite(history.loss) or not np.isfinite(predictions).all():
        cause = blame_oversized(train, val) or "it is no longer finite. Lower 'lr'."
        raise RunError(f"training diverged by step {optimiser.clock.step}: {cause}")
    return optimiser.averaged.task.score(val.labels, predictions) if len(val) else {}


def _record(optimiser: Optimiser, scores: Scores, history: History, epoch: float) -> None:
    step = optimiser.clock.step
    merit = optimiser.averaged.task.selection_score(scores) if scores else (float(step),)
    optimiser.observe(merit[0])
    if merit > history.best_merit:
        history.best_merit, history.best_step = merit, step
        history.best = {name: tensor.clone() for name, tensor in optimiser.averaged.state_dict().items()}
    row = {
        "step": step,
        "epoch": epoch,
        "train_loss": history.loss / history.loss_steps,
        "lr": optimiser.last_rate,
    }
    history.curve.append(row | _named(scores))
    history.loss, history.loss_steps = 0.0, 0
