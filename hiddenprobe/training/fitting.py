"""The one fit, for `hiddenprobe.fit` and for every stage: train, finalize, calibrate and score."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.training import evaluation, trainer
from hiddenprobe.training.checkpoint import History
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.evaluation import Evaluation
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.table import TRAIN_AND_VAL, SplitSizes


class FitResult(NamedTuple):
    predictor: Predictor
    history: History
    evaluations: dict[str, Evaluation]  # of the scored splits that are not empty; none for a paused fit


def fit_predictor(
    method: MethodSpec,
    zoo: ZooInfo,
    load_split: Callable[[str], SplitDataset],
    sizes: SplitSizes,
    *,
    bank: Bank | None,
    seed: int,
    device: torch.device,
    scored: Sequence[str],
    observe: trainer.Observer,
    fast: bool,
    target: str | None = None,
    state: Location | None = None,
    pause: int | None = None,
) -> FitResult:
    """Return a predictor that is ready to be saved, unless the fit has paused.

    Args:
        method: What to fit.
        zoo: What the labelled networks are like.
        load_split: Returns a split by name. The test split is asked for only after the fit.
        sizes: Those of the train and validation splits.
        bank: A cached method's probes, or those that a joint method's start from.
        seed: The seed of the initial weights and the batches.
        device: Where the splits are.
        scored: The splits to score the final model on, besides its validation.
        observe: What is told of the fit's progress.
        fast: Whether to try the fast path.
        target: The name of the labels' column, for the predictor to remember.
        state: The file to resume from, and to write after every epoch.
        pause: The number of epochs after which to stop for now.
    """
    method = method.suited_to(sizes)
    predictor = trainer.new_predictor(method, zoo, bank if method.cached_capture else None, seed)
    if bank and not method.cached_capture:
        predictor.model.start_from(bank)
    if sizes.is_drawn and method.settings.cross_validates(sizes):
        train = load_split(TRAIN_AND_VAL)
        val = train.subset(np.empty(0, int))
    else:
        train, val = load_split("train"), load_split("val")
    history = trainer.fit(predictor.to(device), train, val, seed, state, observe, pause, fast)
    if history.paused_selection_score is not None:
        return FitResult(predictor, history, {})

    validation = evaluation.finish(predictor, history, train, val, target)
    evaluations = {"val": validation} if validation else {}
    for split in scored:
        if len(dataset := load_split(split)):
            evaluations[split] = evaluation.evaluate(predictor, dataset, split)
    predictor.record.scores.update({split: result.scores for split, result in evaluations.items()})
    return FitResult(predictor, history, evaluations)
