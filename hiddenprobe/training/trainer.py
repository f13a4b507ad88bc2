"""The training loop of every method."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.core.devices import exact_float32, forked_generators, seed_generators
from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.trace import Trace, same_response_warning
from hiddenprobe.predictor.inference import EVAL_BATCH
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.tasks.task import Scores
from hiddenprobe.training import checkpoint, distributed
from hiddenprobe.training.blame import blame_oversized, blaming_overflows
from hiddenprobe.training.checkpoint import History
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.steps import Steps, raw_outputs
from hiddenprobe.zoo.info import ZooInfo

logger = logging.getLogger(__name__)
CHECKED_NETWORKS = 4  # whose responses must differ between probes
SAMPLE_SIZE = 1024  # the most training networks that calibration and the range detector measure
UNPLOTTED = ("tau_ceiling", "spearman", "r2")

# Called with the history and the fraction of steps done, after every evaluation and every epoch.
Observer = Callable[[History, float], None]


@exact_float32()
def new_predictor(method: MethodSpec, zoo: ZooInfo, bank: Bank | None, seed: int) -> Predictor:
    torch.default_generator.manual_seed(seed)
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
    fast: bool = False,
) -> History:
    """Train `predictor`, and leave it at the weights that scored best on `val` (the last, if it is empty).

    In a worker group every worker calls this. They split each batch, and rank 0 saves and observes.

    Args:
        predictor: An untrained predictor, on the device that holds the splits.
        train: The split to train on.
        val: The split that chooses the weights.
        seed: With the epoch, all that batches and dropout depend on.
        state: The file to write after every epoch. A fit that goes on from it equals an unbroken one.
        observe: What is told of the fit's progress.
        pause: The number of epochs after which to stop, with the latest weights.
        fast: Whether to try the fast path. Off CUDA its step runs without a graph, which gains nothing.
    """
    if not len(train):
        raise InputError("the zoo has no networks in its train split.")
    started = time.perf_counter()
    train, val = train.prepared_for(predictor.model), val.prepared_for(predictor.model)
    predictor.calibrate(train.labels, train.sample(SAMPLE_SIZE, EVAL_BATCH))
    if predictor.model.trains_by_gradient:
        loop = _TrainingLoop(predictor, train, val, seed, state, observe, started, fast)
        if not loop.step:
            loop.history.probe_warning = _probe_warning(predictor, train)
        with closing(loop.steps):
            return loop.run(pause)
    history = _fit_without_gradients(predictor, train, val, seed)
    history.probe_warning = _probe_warning(predictor, train)
    history.seconds = time.perf_counter() - started
    if distributed.rank() == 0:
        observe(history, 1)
    return history


class _TrainingLoop:
    """One fit by gradient steps, which starts where its state file left off."""

    def __init__(
        self,
        predictor: Predictor,
        train: SplitDataset,
        val: SplitDataset,
        seed: int,
        state: Location | None,
        observe: Observer,
        started: float,
        fast: bool,
    ) -> None:
        self.predictor, self.train, self.val = predictor, train, val
        self.seed, self.state, self.observe = seed, state, observe
        self.settings = settings = predictor.method.settings
        self.steps_per_epoch = math.ceil(len(train) / settings.batch_size)
        limits = settings.steps, settings.epochs and settings.epochs * self.steps_per_epoch
        self.total_steps = min(limit for limit in limits if limit)
        self.optimiser = Optimiser(predictor, self.total_steps)
        self.history = checkpoint.restore(state, predictor, self.optimiser) if state else History()
        self.steps = Steps(predictor, self.optimiser, train, fast)
        self.started = started - self.history.seconds

    @property
    def step(self) -> int:
        return self.optimiser.scheduler.step

    def run(self, pause: int | None) -> History:
        history = self.history
        if self.step:
            logger.info(
                "Resuming '%s' at step %d of %d.", self.predictor.method.name, self.step, self.total_steps
            )
        while self.step < self.total_steps:
            if pause is not None and self.step >= pause * self.steps_per_epoch:
                history.paused_selection_score = self.predictor.task.selection_score(self._validate())
                return history
            self._train_epoch()
            self._update_history()
            if self.state and distributed.rank() == 0:
                checkpoint.save(self.state, self.predictor, self.optimiser, history)
            self._report()
        self.predictor.load_state_dict(history.best_weights)
        self.predictor.eval()
        return history

    def _train_epoch(self) -> None:
        batch_size, eval_every = self.settings.batch_size, self.settings.eval_every or self.steps_per_epoch
        rng = np.random.default_rng([self.seed, self.step // self.steps_per_epoch])
        order = rng.permutation(len(self.train))
        seed_generators(int(rng.integers(2**62)) + distributed.rank(), self.predictor.label_mean.device)
        batch_rows = np.split(order, range(batch_size, len(order), batch_size))
        batch_rows = batch_rows[: self.total_steps - self.step]
        while batch_rows:
            count = eval_every - self.step % eval_every
            if self.optimiser.pretraining:
                count = min(count, self.optimiser.pretraining_steps - self.step)
            stretch, batch_rows = batch_rows[:count], batch_rows[count:]
            self.steps.run(stretch)
            self.history.loss_steps += len(stretch)
            is_last_step = self.step == self.total_steps
            if is_last_step or self.step % eval_every == 0:
                self._update_history()
                self._record(self._validate())
                if not is_last_step and self.step % self.steps_per_epoch:  # `run` reports an epoch's end
                    self._report()

    def _update_history(self) -> None:
        losses = distributed.all_gather(float(self.steps.loss_sum))
        self.history.loss_sum += sum(losses) / distributed.world_size()
        self.history.seconds = time.perf_counter() - self.started
        self.history.fallback = self.steps.fallback
        self.steps.loss_sum.zero_()

    def _validate(self) -> Scores:
        evaluated = self.optimiser.averaged
        distributed.broadcast_buffers(evaluated)
        predictions = self.steps.predict(evaluated, self.val)
        if not math.isfinite(self.history.loss_sum) or not np.isfinite(predictions).all():
            cause = blame_oversized(self.train, self.val) or "it is no longer finite. Lower 'lr'."
            raise RunError(f"training diverged by step {self.step}: {cause}")
        return evaluated.task.score(self.val.labels, predictions) if len(self.val) else {}

    def _record(self, scores: Scores) -> None:
        """Add an evaluation to the curve, and keep the weights if they are the best so far."""
        history, evaluated = self.history, self.optimiser.averaged
        selection_score = evaluated.task.selection_score(scores) if scores else (float(self.step),)
        self.optimiser.observe(selection_score[0])
        if selection_score > history.best_selection_score:
            history.best_selection_score, history.best_step = selection_score, self.step
            history.best_weights = {name: tensor.clone() for name, tensor in evaluated.state_dict().items()}
        row = {
            "step": self.step,
            "epoch": self.step / self.steps_per_epoch,
            "train_loss": history.loss_sum / history.loss_steps,
            "lr": self.optimiser.last_lr,
        }
        history.curve.append(row | _curve_columns(scores))
        history.loss_sum, history.loss_steps = 0.0, 0
        logger.debug("'%s', seed %d: %s", self.predictor.method.name, self.seed, history.curve[-1])

    def _report(self) -> None:
        if distributed.rank() == 0:
            self.observe(self.history, self.step / self.total_steps)


@torch.no_grad()
def _probe_warning(predictor: Predictor, train: SplitDataset) -> str | None:
    if not predictor.bank():
        return None
    with forked_generators(predictor.label_mean.device):  # a user's model may draw numbers
        (traced,) = map(predictor.model.to_input, train.sample(CHECKED_NETWORKS, CHECKED_NETWORKS))
    return same_response_warning(traced) if isinstance(traced, Trace) else None


def _fit_without_gradients(
    predictor: Predictor, train: SplitDataset, val: SplitDataset, seed: int
) -> History:
    with blaming_overflows(train):
        predictor.model.fit(train, val, predictor.objective, seed)
    history = History()
    record_single_fit(predictor, history, train, val)
    return history


@exact_float32()
def record_single_fit(predictor: Predictor, history: History, train: SplitDataset, val: SplitDataset) -> None:
    """Make the history that of a model which took no steps: one point, after any steps of a discarded one."""
    has_features = predictor.model.fixed_features_key() is not None  # or else networks must run for the loss
    rows = train.sample_rows(len(train) if has_features else EVAL_BATCH)
    batch, labels = train.take(rows), train.labels[rows]
    with torch.no_grad():
        loss = float(predictor.loss(batch, torch.tensor(labels).to(predictor.label_mean), False))
    validated, raw = validation_outputs(predictor, train, val)
    scores = predictor.task.score(validated.labels, predictor.decode(raw)) if len(validated) else {}
    last = history.curve[-1] if history.curve else {"step": 0, "epoch": 1.0}
    history.best_step, history.best_selection_score = (
        int(last["step"]) + 1,
        predictor.task.selection_score(scores),
    )
    history.curve = [
        {"step": history.best_step, "epoch": last["epoch"], "train_loss": loss} | _curve_columns(scores)
    ]


def validation_outputs(
    predictor: Predictor, train: SplitDataset, val: SplitDataset
) -> tuple[SplitDataset, Tensor]:
    """Return the rows that validate the model, and their raw outputs from a fit that did not see them."""
    if held_out := predictor.model.held_out:
        return train.subset(held_out.rows), held_out.raw.float()
    return val, raw_outputs(predictor, val)


def _curve_columns(scores: Scores) -> Scores:
    """Return the metrics that a curve follows. Those of single targets, with a slash, are not among them."""
    return {
        f"val_{name}": value for name, value in scores.items() if name not in UNPLOTTED and "/" not in name
    }
