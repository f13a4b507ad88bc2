"""`Comparison`: all that is found out about a set of networks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from hiddenprobe.comparison import tables
from hiddenprobe.comparison.lineage import find_families, find_parents
from hiddenprobe.comparison.neighbours import nearest_pairs, similarity_matrix
from hiddenprobe.comparison.outliers import find_duplicates, find_outliers
from hiddenprobe.comparison.signatures import Signature
from hiddenprobe.core.devices import exact_float32


class Comparison:
    """What is alike among n networks, what is odd, and what came from what. `compare` makes one.

    Attributes:
        outlier_scores: (n,): higher is odder, and above 5 is worth a look.
        parent: (n,): the index of each network's parent in `parents`, or -1 for none.
    """

    @exact_float32()
    def __init__(self, networks: Sequence[Signature], parents: Sequence[Signature] = ()) -> None:
        pairs, outliers = nearest_pairs(networks), find_outliers(networks)
        lineage = find_parents(len(networks), nearest_pairs(networks, parents))
        duplicate_of, families = find_duplicates(networks, pairs), find_families(len(networks), pairs)
        self._findings = tables.Findings(networks, parents, pairs, outliers, duplicate_of, lineage, families)
        self.outlier_scores: np.ndarray = outliers.scores
        self.parent: np.ndarray = lineage.parent

    @cached_property
    @exact_float32()
    def similarity(self) -> np.ndarray:
        """(n, n) in [0, 1]. Every pair is measured when this is first read, which `pairs` does not need."""
        return similarity_matrix(self._findings.networks)

    @cached_property
    def networks(self) -> pa.Table:
        """A row for each network: its nearest other, its oddest layer, its duplicate, parent and family."""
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


def findings_of(comparison: Comparison) -> tables.Findings:
    return comparison._findings
