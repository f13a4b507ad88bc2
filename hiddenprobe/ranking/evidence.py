"""All that the probes say of the networks. A ranking adds the known scores to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks import summaries
from hiddenprobe.networks.family import Bank
from hiddenprobe.probes.labels import ProbeTask, checked_labels
from hiddenprobe.ranking.belief import belief_from, normal_scores
from hiddenprobe.ranking.running import MAX_COLUMNS, Contender
from hiddenprobe.ranking.signals import kind_of, signals_of


@dataclass(eq=False)
class Evidence:
    """Its arrays have a row for each network that has not diverged, and `rows` has their indices."""

    networks: Sequence[Contender]
    bank: Bank
    has_real_inputs: bool
    labels: np.ndarray | None = None  # as `given_labels` returns them
    task: ProbeTask | None = None

    def __post_init__(self) -> None:
        self.names = [each.name for each in self.networks]
        self.rows = np.flatnonzero([each.output is not None for each in self.networks])
        self.usable = [each for each in self.networks if each.output is not None]
        self.outputs = [each.output for each in self.networks if each.output is not None]
        if len(self.networks) < 2 or not self.outputs:
            raise InputError(
                "rank needs at least two networks, and one of them with finite weights and outputs."
            )
        architecture, self.probes = self.usable[0].architecture, len(self.outputs[0])
        assert architecture
        labels = (
            None if self.labels is None else checked_labels(self.labels, self.probes, architecture, self.task)
        )
        kind = kind_of(architecture, self.outputs, labels, self.task)
        self.signals = signals_of(kind, self.outputs, [each.run for each in self.usable], labels)
        self.means = {name: by_probe.mean(1) for name, by_probe in self.signals.by_name.items()}
        self.belief = belief_from(self.signals)

    @cached_property
    def blocks(self) -> list[np.ndarray]:
        """The features by which known scores carry over to other networks."""
        by_network = [
            [
                block[0, summaries.sampled_columns(block.shape[1], MAX_COLUMNS)].numpy()
                for block in summaries.output_blocks(torch.tensor(output[None], device="cpu"))
            ]
            + list(each.hidden_summaries)
            for each, output in zip(self.usable, self.outputs, strict=True)
        ]
        signals = normal_scores(np.column_stack(list(self.means.values())))
        return [signals, *(np.array(block, np.float64) for block in zip(*by_network, strict=True))]
