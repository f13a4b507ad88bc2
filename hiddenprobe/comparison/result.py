"""`Comparison`: all that is found out about a set of networks."""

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


class Comparison:
    """What is alike among n networks, what is odd, and how they are related. `compare` makes one.

    Attributes:
        outlier_scores: (n,): higher is odder, and above 5 is worth a look. NaN for one that did not run.
        parent: (n,): the index of each network's likeliest relative in `parents`, or -1 for none. Only the
            relation "derived" in `networks` says that it came from that one.
    """

    @exact_float32()
    def __init__(self, members: Sequence[Member], count: int, progress: Progress) -> None:
        strangers = Strangers.among(members)
        lineage = trace_lineage(members, count, strangers, progress)
        outliers = find_outliers(members[:count], lineage.families.family)
        self._findings = findings = tables.Findings(members, count, strangers, lineage, outliers)
        self.outlier_scores: np.ndarray = outliers.scores
        self.parent: np.ndarray = (findings.others(findings.parent) - count).clip(min=-1)

    @cached_property
    @exact_float32()
    def similarity(self) -> np.ndarray:
        """(n, n) in [0, 1]. Every pair is measured when this is first read, which `pairs` does not need."""
        return similarity_matrix(self._findings.networks, self._findings.strangers)

    @cached_property
    def networks(self) -> pa.Table:
        """A row for each network: its nearest other, its parent, its family, and the evidence."""
        return tables.networks(self._findings)

    @cached_property
    def pairs(self) -> pa.Table:
        """All measures of each network with its nearest others."""
        return tables.pairs(self._findings)

    @cached_property
    @exact_float32()
    def layers(self) -> pa.Table:
        """The measures of each layer with its counterpart in the network's parent, or else in its nearest."""
        return tables.layers(self._findings)

    @cached_property
    @exact_float32()
    def probes(self) -> pa.Table:
        """For exactly two networks: the probes, from that on which they differ most. Otherwise none."""
        return tables.probes(self._findings)

    @cached_property
    def timeline(self) -> pa.Table:
        """For each checkpoint of a run: how far each layer moved, and whether it settled or jumped."""
        return tables.timeline(self._findings)


def findings_of(comparison: Comparison) -> tables.Findings:
    return comparison._findings
