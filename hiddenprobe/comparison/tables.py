"""A comparison's findings as Arrow tables."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.comparison.lineage import Families, Parents
from hiddenprobe.comparison.neighbours import Pairs
from hiddenprobe.comparison.outliers import Outliers
from hiddenprobe.comparison.signatures import Signature
from hiddenprobe.comparison.similarity import Measures, PairBatch, pair_batches
from hiddenprobe.core import arrow

TEXT, NUMBER = pa.string(), pa.float64()
NETWORKS = arrow.versioned(
    "compared networks",
    1,
    [
        *[("file", TEXT), ("nearest", TEXT), ("similarity", NUMBER)],
        *[("outlier_score", NUMBER), ("outlier_layer", TEXT), ("duplicate_of", TEXT)],
        *[
            ("parent", TEXT),
            ("kinship", NUMBER),
            ("margin", NUMBER),
            ("family", pa.int64()),
            ("joined_to", TEXT),
        ],
    ],
)
PAIRS = arrow.versioned(
    "compared pairs", 1, [("file", TEXT), ("other", TEXT), *((name, NUMBER) for name in Measures._fields)]
)
LAYERS = arrow.versioned(
    "compared layers",
    1,
    [
        *((name, TEXT) for name in ("file", "other", "layer", "other_layer")),
        ("cka", NUMBER),
        ("unit_correlation", NUMBER),
        ("moved", NUMBER),
    ],
)
PROBES = arrow.versioned(
    "compared probes", 1, [("probe", pa.int64()), ("output_change", NUMBER), ("hidden_change", NUMBER)]
)


class Findings(NamedTuple):
    networks: Sequence[Signature]
    parents: Sequence[Signature]
    pairs: Pairs
    outliers: Outliers
    duplicate_of: np.ndarray
    lineage: Parents
    families: Families

    @property
    def two(self) -> tuple[Signature, Signature] | None:
        """The networks, if there are exactly two and both run. A parent counts as one."""
        both = [*self.networks, *self.parents]
        return (both[0], both[1]) if len(both) == 2 and all(network.layers for network in both) else None

    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each network's nearest other or -1, and their similarity."""
        nearest, similarity = np.full(len(self.networks), -1), np.full(len(self.networks), np.nan)
        for network, span in self.pairs.by_first():
            if self.networks[network].layers:
                nearest[network] = self.pairs.second[span.start]
                similarity[network] = self.pairs.measures.similarity[span.start]
        return nearest, similarity


def _names(networks: Sequence[Signature], indices: np.ndarray) -> list[str | None]:
    return [networks[index].name if index >= 0 else None for index in indices]


def _table(schema: pa.Schema, *columns: Any) -> pa.Table:
    """Build a table in which NaN is null."""
    arrays = [
        pa.array(column, field.type, from_pandas=True) for field, column in zip(schema, columns, strict=True)
    ]
    return pa.table(arrays, schema=schema)


def networks(findings: Findings) -> pa.Table:
    everyone, lineage, families = findings.networks, findings.lineage, findings.families
    nearest, similarity = findings.nearest()
    no_parents = [None] * len(everyone)
    return _table(
        NETWORKS,
        [network.name for network in everyone],
        _names(everyone, nearest),
        similarity,
        *findings.outliers,
        _names(everyone, findings.duplicate_of),
        _names(findings.parents, lineage.parent),
        lineage.kinship if findings.parents else no_parents,
        lineage.margin if findings.parents else no_parents,
        [int(number) if number >= 0 else None for number in families.family],
        _names(everyone, families.joined_to),
    )


def pairs(findings: Findings) -> pa.Table:
    first, second, measures = findings.pairs
    return _table(PAIRS, _names(findings.networks, first), _names(findings.networks, second), *measures)


def layers(findings: Findings) -> pa.Table:
    firsts, seconds = [], []
    for network, nearest, parent in zip(
        findings.networks, findings.nearest()[0], findings.lineage.parent, strict=True
    ):
        has_parent = parent >= 0 or (findings.two and findings.parents)
        if has_parent or nearest >= 0:
            firsts.append(network)
            seconds.append(findings.parents[parent] if has_parent else findings.networks[nearest])
    rows = {}
    for batch in pair_batches(firsts, seconds):
        for depth in range(len(batch.first)):
            for pair, (best, cka, correlation) in zip(batch.rows, _best_matches(batch, depth), strict=True):
                first, second = firsts[pair], seconds[pair]
                names = first.name, second.name, first.layer_names[depth], second.layer_names[best]
                # Matched units have length 1, so this is the root mean square of the distance between them.
                rows[pair, depth] = *names, cka, correlation, (2 * max(0, 1 - correlation)) ** 0.5
    return (
        _table(LAYERS, *zip(*(rows[key] for key in sorted(rows)), strict=True))
        if rows
        else LAYERS.empty_table()
    )


def _best_matches(batch: PairBatch, depth: int) -> Iterator[tuple[int, float, float]]:
    """Yield for each pair the second's layer of highest CKA, that CKA, and the unit correlation."""
    candidates = []
    for other, measures in batch.compare(depth).items():
        live = (batch.first[depth].live + batch.second[other].live).clamp(min=1)
        correlations = 1 - measures.mismatch.sum(1) / live
        candidates.append(
            [(other, *pair) for pair in zip(measures.cka.tolist(), correlations.tolist(), strict=True)]
        )
    for matches in zip(*candidates, strict=True):
        yield max(matches, key=lambda match: match[1])


def probes(findings: Findings) -> pa.Table:
    if not findings.two:
        return PROBES.empty_table()
    first, second = findings.two
    likenesses = []
    for network in findings.two:  # of each probe with the others, which does not depend on the units' order
        units = torch.cat([layer.units for layer in network.layers]).double()
        likenesses.append(
            torch.nn.functional.normalize((units.T @ units).flatten(), dim=0).view(units.shape[1], -1)
        )
    hidden_change = (likenesses[0] - likenesses[1]).norm(dim=1).numpy() * len(first.output) ** 0.5
    output_change = np.full(len(first.output), np.nan)
    if first.output.shape == second.output.shape:
        output_change = (first.output.double() - second.output).norm(dim=1).numpy()
    order = np.lexsort([-hidden_change, -np.nan_to_num(output_change)])
    return _table(PROBES, order, output_change[order], hidden_change[order])
