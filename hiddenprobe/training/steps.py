"""The steps and evaluations of a fit: on the fast path where that works, and otherwise on the plain one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import is_out_of_memory
from hiddenprobe.methods.base import Batch
from hiddenprobe.networks.agreement import fall_back
from hiddenprobe.networks.architecture_table import NeedsPlainPath, upload
from hiddenprobe.predictor.inference import EVAL_BATCH
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training import distributed, side_by_side
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.graphed import GraphedSteps
from hiddenprobe.training.optimiser import Optimiser


class Steps:
    """Takes a fit's steps. Call `close` when it has ended.

    Attributes:
        loss_sum: The steps' losses. It lies on the device, so that no step waits for it.
        fallback: Why the fast path was given up, if it was.
    """

    def __init__(self, predictor: Predictor, optimiser: Optimiser, train: SplitDataset, fast: bool) -> None:
        self.predictor, self.optimiser, self.train = predictor, optimiser, train
        device = predictor.label_mean.device
        self.labels = torch.tensor(train.labels, dtype=predictor.label_mean.dtype, device=device)
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=device)
        self.ddp_predictor = distributed.wrap_ddp(predictor)
        self.wants_graph, self.evaluates_resident = fast, True
        self.graphed: GraphedSteps | None = None
        self.fallback: str | None = None

    def run(self, batch_rows: Sequence[np.ndarray]) -> None:
        """Take a step on each batch. They must all be in the pretraining, or all after it."""
        if self.wants_graph and (not self.graphed or self.graphed.pretraining != self.optimiser.pretraining):
            self._make_graph()
        self.predictor.train()
        if self.graphed:
            self.graphed.run(batch_rows)
            return
        shards = [self.train.shard(rows) for rows in batch_rows]
        batches = self.train.local.stream([rows for rows, _ in shards])
        for (rows, weight), batch in zip(shards, batches, strict=True):
            labels = self.labels[upload(rows, self.labels.device)]
            self.loss_sum += take_step(self.ddp_predictor, self.optimiser, batch, labels, weight)

    def predict(self, predictor: Predictor, split: SplitDataset) -> np.ndarray:
        """Return the predictions that choose the epoch. They are as exact as float32 on either path."""
        if self.graphed and self.evaluates_resident and split.take_resident and len(split):
            try:
                return predictor.predict(self.graphed.evaluation_batches(split))
            except NeedsPlainPath:  # for architectures that the train split does not have
                self.evaluates_resident = False
        return predict(predictor, split)

    def close(self) -> None:
        if self.graphed:
            self.graphed.close()
            self.graphed = None

    def _make_graph(self) -> None:
        self.close()
        try:
            self.graphed = GraphedSteps(
                self.predictor, self.optimiser, self.train, self.labels, self.loss_sum
            )
        except Exception as error:  # Triton, the driver and the capture each have errors of their own
            if is_out_of_memory(error) and side_by_side.has_company():
                raise  # its worker will run it again alone
            self.wants_graph, self.fallback = False, fall_back(error)


def take_step(
    predictor: nn.Module, optimiser: Optimiser, batch: Batch, labels: Tensor, weight: float = 1
) -> Tensor:
    """Take a plain step of a `Predictor`, perhaps wrapped for DDP, and return its loss times `weight`."""
    loss = predictor(batch, labels, optimiser.pretraining)
    if weight != 1:
        loss = loss * weight
    loss.backward()
    optimiser.step()
    return loss.detach()


def predict(predictor: Predictor, examples: SplitDataset) -> np.ndarray:
    return predictor.decode(raw_outputs(predictor, examples))


def raw_outputs(predictor: Predictor, examples: SplitDataset) -> Tensor:
    """Return the model's outputs for each example. A worker group divides them, so each network runs once."""
    batch_rows = examples.evaluation_shard(EVAL_BATCH)
    own_rows = np.concatenate([np.empty(0, int), *batch_rows])
    result = own_rows, predictor.raw_outputs(examples.local.stream(batch_rows)).cpu().numpy()
    rows, raw = map(np.concatenate, zip(*distributed.all_gather(result), strict=True))
    return torch.from_numpy(raw[np.argsort(rows)])
