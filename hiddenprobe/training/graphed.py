"""The fast path: a whole training step, from gathering its batch to the weight average, as one CUDA graph.

The rows and learning rates of many steps are uploaded at once. The graph reads them at a cursor that it
advances itself, so the host does nothing between replays.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.core.devices import convolution_precision, forked_generators
from hiddenprobe.methods.base import Batch
from hiddenprobe.networks.agreement import check_close, check_resident_trace
from hiddenprobe.networks.architecture_table import NeedsPlainPath, upload
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.resident import ResidentBatch
from hiddenprobe.networks.trace import Trace
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training import distributed, side_by_side
from hiddenprobe.training.cuda_graph import WARM_UP_STEPS, StepGraph, capture_context
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.optimiser import Optimiser

CHECKED_NETWORKS = 8
EVALUATION_BYTES = 2**29  # an evaluation's batch grows until a training step of its size would take this
MAX_EVALUATION_BATCH = 1024


class GraphedSteps:
    """The steps of one fit, in or after its pretraining. Until `close`, the thread is on the graph's stream.

    Making it checks the fast path against the plain one, and leaves the fit as it was, even if that fails.

    Args:
        predictor: What is trained.
        optimiser: The predictor's.
        train: The split to train on.
        labels: Its labels, on the device.
        loss_sum: A scalar on the device, to which every step adds its loss.
    """

    def __init__(
        self,
        predictor: Predictor,
        optimiser: Optimiser,
        train: SplitDataset,
        labels: Tensor,
        loss_sum: Tensor,
    ) -> None:
        if distributed.world_size() > 1:
            raise NeedsPlainPath("several workers share the fit")
        if predictor.method.import_path:
            raise NeedsPlainPath("a graph would freeze whatever a method of your own does in Python")
        if train.by_reference:
            raise NeedsPlainPath("the checkpoints stay in their own files")
        if train.take_resident is None:
            raise NeedsPlainPath("the train split does not fit in the device's memory")
        self.predictor, self.optimiser, self.labels, self.loss_sum = predictor, optimiser, labels, loss_sum
        self.take: Callable[[Tensor], Batch] = train.take_resident
        self.pretraining, self.device = optimiser.pretraining, labels.device
        self.batch_size = min(predictor.method.settings.batch_size, len(train))
        with ExitStack() as stack:
            stack.enter_context(capture_context(self.device))
            capacity = max(WARM_UP_STEPS + 1, len(train) // self.batch_size)
            self.rows = torch.zeros(capacity, self.batch_size, dtype=torch.int64, device=self.device)
            self.rates = torch.zeros(capacity, len(optimiser.groups), dtype=torch.float32, device=self.device)
            self.cursor = torch.zeros(1, dtype=torch.int64, device=self.device)
            with self._undone():
                self._check_gradients(train)
                predictor.train()
                self.graph = StepGraph(self.step, self.device)
            stack.callback(self.graph.close)
            self._check_replay(len(train))
            self.close = stack.pop_all().close
        side_by_side.reserve(2 * self.graph.peak_bytes + EVALUATION_BYTES)

    def run(self, batch_rows: Sequence[np.ndarray]) -> None:
        """Take a step on each batch. Only the last may be short, and it runs without the graph."""
        rates = [self.optimiser.advance() for _ in batch_rows]
        full = [rows for rows in batch_rows if len(rows) == self.batch_size]
        if full:
            self._load(full, rates[: len(full)])
            self.graph.replay(len(full))
        if len(full) < len(batch_rows):
            last_rates = upload(np.array(rates[-1], np.float32), self.device)
            self._step_on(upload(batch_rows[-1], self.device), last_rates)

    def step(self) -> None:
        """Take the step at the cursor. This is the function that the graph records."""
        self._step_on(self.rows.index_select(0, self.cursor)[0], self.rates.index_select(0, self.cursor)[0])
        self.cursor += 1

    def evaluation_batches(self, split: SplitDataset) -> Iterator[Batch]:
        """Yield a resident split in order, in batches that are large enough to keep a GPU busy."""
        assert split.take_resident
        growth = EVALUATION_BYTES // max(1, self.graph.peak_bytes)
        size = max(self.batch_size, min(MAX_EVALUATION_BATCH, self.batch_size * growth))
        return map(split.take_resident, torch.arange(len(split), device=self.device).split(size))

    def _step_on(self, rows: Tensor, rates: Tensor) -> None:
        with convolution_precision("tf32"):
            loss = self.predictor(self.take(rows), self.labels.index_select(0, rows), self.pretraining)
            loss.backward()
        self.optimiser.apply(rates.unbind())
        self.loss_sum += loss.detach()

    def _load(self, batch_rows: Sequence[np.ndarray], rates: Sequence[Sequence[float]]) -> None:
        self.rows[: len(batch_rows)] = upload(np.stack(batch_rows), self.device)
        self.rates[: len(rates)] = upload(np.array(rates, np.float32), self.device)
        self.cursor.zero_()

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Afterwards put back all that a step changes. It is done in place: the graph has the addresses."""
        tensors = [*self.optimiser.changing_tensors(), self.loss_sum]
        originals, was_training = [tensor.detach().clone() for tensor in tensors], self.predictor.training
        try:
            with forked_generators(self.device):
                yield
        finally:
            self.predictor.train(was_training).zero_grad()
            with torch.no_grad():
                for tensor, original in zip(tensors, originals, strict=True):
                    tensor.copy_(original)

    def _check_gradients(self, train: SplitDataset) -> None:
        """Compare a resident batch's loss and gradients with the plain batch's, without dropout."""
        rows = np.random.default_rng(0).permutation(len(train))[: min(CHECKED_NETWORKS, self.batch_size)]
        device_rows, predictor = upload(rows, self.device), self.predictor.eval()
        fast, plain = self.take(device_rows), train.take(rows)
        # Layers that start at zero hide the gradient of the hidden responses, so traces are checked too.
        if isinstance(fast, ResidentBatch) and isinstance(plain, NetworkBatch):
            with torch.no_grad():
                traced = predictor.model.to_input(plain)
            if isinstance(traced, Trace):
                check_resident_trace(
                    fast, plain, traced.probes, traced.capture, predictor.method.learns_probes
                )
        losses, grads = [], []
        for batch in (fast, plain):
            losses.append(predictor.loss(batch, self.labels[device_rows], self.pretraining))
            parts = torch.autograd.grad(losses[-1], self.optimiser.parameters, materialize_grads=True)
            grads.append(_flat(parts))
        check_close("loss", losses[0], losses[1], 1e-3)
        check_close("gradient", grads[0], grads[1], 2e-2)

    def _check_replay(self, train_size: int) -> None:
        """Compare one replay with one call of the step, on rows and rates that the capture never saw."""
        rows = np.random.default_rng(1).permutation(train_size)[: self.batch_size]
        results = []
        for take_step in (lambda: self.graph.replay(1), self.step):
            with self._undone():
                self.predictor.train()
                self._load([rows], [[group.lr for group in self.optimiser.groups]])
                weights = _flat(self.optimiser.parameters)
                self.loss_sum.zero_()
                take_step()
                change = _flat(self.optimiser.parameters) - weights
                results.append((self.loss_sum.clone(), _flat(self.optimiser.mean_gradients()), change.norm()))
        for name, replayed, called in zip(("loss", "gradient", "update"), *results, strict=True):
            check_close(f"replayed {name}", replayed, called, 5e-2)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])
