"""The default method: probes, and a neural head or a kernel head, of which a fit keeps the better."""

from dataclasses import fields
from typing import cast

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.methods.base import Batch, Examples, HeldOut, Model, Objective, Precomputed
from hiddenprobe.methods.probing.hiddenprobe import kernel_fit
from hiddenprobe.methods.probing.hiddenprobe.blocks import weight_block
from hiddenprobe.methods.probing.hiddenprobe.inputs import ExtendedTrace
from hiddenprobe.methods.probing.hiddenprobe.kernel import KernelReadout
from hiddenprobe.methods.probing.hiddenprobe.neural import NeuralReadout
from hiddenprobe.methods.probing.hiddenprobe.settings import (
    MAX_EXAMPLES,
    MIN_COMPARED_GROUPS,
    HiddenProbeSettings,
)
from hiddenprobe.methods.probing.model import ProbingModel
from hiddenprobe.methods.settings import Defaults
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.probes.learned import FixedProbes, PyramidProbes
from hiddenprobe.tasks.bootstrap import Resamples
from hiddenprobe.zoo.info import ZooInfo

BATCH_SIZE = 32
MAX_COMPARED = 1024  # validation networks, to choose the head
# The neural head must win this fraction of the bootstrap draws, since validation also chose its epoch.
NEURAL_WINS = 0.95


class HiddenProbe(ProbingModel):
    """With `head: auto` it trains the neural head, and `finalize` may put the kernel head in its place."""

    def __init__(self, settings: HiddenProbeSettings, zoo: ZooInfo, bank: Bank | None) -> None:
        super().__init__(KernelReadout if settings.head == "kernel" else NeuralReadout, settings, zoo, bank)
        self.trains_by_gradient = settings.head != "kernel"
        for generator in self.probes.children():
            if isinstance(generator, PyramidProbes) and not self.trains_by_gradient:
                generator.diversify()
        self.precomputes = (
            self.trains_by_gradient and settings.redraws and isinstance(self.probes, FixedProbes)
        )
        self.settings, self.largest = settings, zoo.architecture
        self.reads_weights = settings.weight_statistics and bank is None  # a cache holds none

    def to_input(self, batch: Batch) -> ExtendedTrace:
        batch, picture = batch if isinstance(batch, Precomputed) else (batch, None)
        if isinstance(batch, ExtendedTrace):
            return batch
        traced, weight_statistics = super().to_input(batch), None
        if self.reads_weights and isinstance(self.readout, KernelReadout) and isinstance(batch, NetworkBatch):
            weight_statistics = weight_block(batch, self.largest)
        own_fields = {field.name: getattr(traced, field.name) for field in fields(traced)}
        return ExtendedTrace(**own_fields, picture=picture, weight_statistics=weight_statistics)

    def precompute(self, batch: Batch) -> Tensor:
        """Return the redrawn pictures, which stay the same while the probes do."""
        picture = cast(NeuralReadout, self.readout).picture
        assert picture
        return picture.redrawer(self.readout_input(batch))

    @torch.no_grad()
    def fit(self, train: Examples, val: Examples, objective: Objective, seed: int) -> None:
        """Fit the kernel head. The probes stay as they are."""
        readout, rows = cast(KernelReadout, self.eval().readout), train.sample_rows(MAX_EXAMPLES)
        traces = (self.readout_input(batch) for batch in train.sample(len(rows), BATCH_SIZE))
        by_batch = [readout.summarise(cast(ExtendedTrace, trace)) for trace in traces]
        blocks = [torch.cat(parts) for parts in zip(*by_batch, strict=True)]
        raw = kernel_fit.fit_kernel(
            readout, blocks, train.labels[rows], train.groups[rows], objective, not len(val)
        )
        self.held_out = None if raw is None else HeldOut(rows, raw)

    def is_familiar(self, batch: Batch) -> Tensor | None:
        return self.readout.is_familiar(self.readout_input(batch))

    def parameter_count(self) -> int:
        """A kernel head also holds the summaries of its examples, and probes that were never trained."""
        if isinstance(self.readout, KernelReadout):
            return sum(tensor.numel() for tensor in self.state_dict().values())
        return super().parameter_count()

    def finalize(self, train: Examples, val: Examples, objective: Objective) -> Defaults:
        """Keep a kernel head on the same probes, unless the neural head validates clearly better."""
        if self.settings.head != "auto":
            return {}
        neural, can_compare = self.readout, len(np.unique(val.groups)) >= MIN_COMPARED_GROUPS
        if not can_compare and len(train) > MAX_EXAMPLES:
            return {"head": "neural"}
        with torch.random.fork_rng([]):
            kernel = KernelReadout(self.settings, self.shapes).to(objective.label_mean.device)
        self.readout = kernel
        self.fit(train, val, objective, seed=0)
        keeps_neural = can_compare and self._is_clearly_better(neural, kernel, val, objective)
        self.trains_by_gradient = keeps_neural
        self.readout = neural if keeps_neural else kernel
        self.precomputes = self.precomputes and keeps_neural
        return {"head": "neural" if keeps_neural else "kernel"}

    @torch.no_grad()
    def _is_clearly_better(self, readout: Model, rival: Model, val: Examples, objective: Objective) -> bool:
        """Compare two heads on the same bootstrap draws of the validation groups."""
        by_batch = []
        for batch in val.sample(MAX_COMPARED, BATCH_SIZE):
            trace = self.readout_input(batch)
            by_batch.append(torch.stack([readout.eval()(trace), rival.eval()(trace)]))
        rows, task = val.sample_rows(MAX_COMPARED), objective.task
        resamples = Resamples(val.groups[rows])
        scores, rival_scores = (
            resamples.scores(val.labels[rows], task.predicted_labels(objective.decode(raw)), task)
            for raw in torch.cat(by_batch, 1)
        )
        return bool((scores > rival_scores).mean() >= NEURAL_WINS)
