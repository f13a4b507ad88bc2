"""All that is found out about a set of networks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from hiddenprobe.comparison import tables
from hiddenprobe.comparison.lineage import trace_lineage
from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.neighbours import Progress, similarity_matrix
from hiddenprobe.comparison.outliers import find_outliers
from hiddenprobe.comparison.thresholds import Strangers
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.networks.family import Bank


class ComparedNetworks:
    """All of a `Comparison` but its page, which is made from this."""

    @exact_float32()
    def __init__(
        self, members: Sequence[Member], count: int, progress: Progress, bank: Bank, has_real_inputs: bool
    ) -> None:
        strangers = Strangers.among(members)
        lineage = trace_lineage(members, count, strangers, progress)
        outliers = find_outliers(members[:count], lineage.families.family)
        self.findings = findings = tables.Findings(
            members, count, strangers, lineage, outliers, bank, has_real_inputs
        )
        self.outlier_scores: np.ndarray = outliers.scores
        self.parent: np.ndarray = (findings.others(findings.parent) - count).clip(min=-1)

    @cached_property
    @exact_float32()
    def similarity(self) -> np.ndarray:
        """(n, n) in [0, 1]. Every pair is measured when this is first read, which `pairs` does not need."""
        return similarity_matrix(self.findings.networks, self.findings.strangers)

    @cached_property
    def networks(self) -> pa.Table:
        """A row for each network: its nearest other, its parent, its family, and the evidence."""
        return tables.networks(self.findings)

    @cached_property
    def pairs(self) -> pa.Table:
        """All measures of each network with its nearest others."""
        return tables.pairs(self.findings)

    @cached_property
    @exact_float32()
    def layers(self) -> pa.Table:
        """The measures of each layer with its counterpart in the network's parent, or else in its nearest."""
        return tables.layers(self.findings)

    @cached_property
    @exact_float32()
    def probes(self) -> pa.Table:
        """For exactly two networks: the probes, from that on which they differ most. Otherwise none."""
        return tables.probes(self.findings)

    @cached_property
    def timeline(self) -> pa.Table:
        """For each checkpoint of a run: how far each layer moved, and whether it settled or jumped."""
        return tables.timeline(self.findings)
