"""A comparison's findings as Arrow tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.comparison.evidence import NOT_FINITE, evidence
from hiddenprobe.comparison.lineage import Lineage, Relation
from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.neighbours import Pairs
from hiddenprobe.comparison.outliers import Outliers
from hiddenprobe.comparison.signatures import Signature
from hiddenprobe.comparison.similarity import PairBatch, pair_batches
from hiddenprobe.comparison.thresholds import Strangers
from hiddenprobe.comparison.timeline import timelines
from hiddenprobe.core import arrow
from hiddenprobe.core.paths import printable
from hiddenprobe.networks.family import Bank
from hiddenprobe.reports.networks import METRIC

TEXT, NUMBER, COUNT, FLAG = pa.string(), pa.float64(), pa.int64(), pa.bool_()
NETWORKS = arrow.versioned(
    "compared networks",
    2,
    [
        *[("file", TEXT), ("nearest", TEXT), ("similarity", NUMBER)],
        *[("outlier_score", NUMBER), ("outlier_layer", TEXT), ("duplicate_of", TEXT)],
        *[("parent", TEXT), ("kinship", NUMBER), ("margin", NUMBER), ("family", COUNT), ("joined_to", TEXT)],
        *[("relation", TEXT), ("evidence", TEXT), ("witnesses", TEXT)],
    ],
)
PAIRS = arrow.versioned(
    "compared pairs",
    2,
    [("file", TEXT), ("other", TEXT), *((name, NUMBER) for name in Pairs._fields[2:]), ("relation", TEXT)],
)
# A column follows for each metric that was logged.
TIMELINE = arrow.versioned(
    "timeline",
    1,
    [
        *[("run", TEXT), ("file", TEXT), ("step", COUNT), ("layer", TEXT)],
        *[("from_last", NUMBER), ("from_first", NUMBER), ("settled", FLAG), ("jumped", FLAG)],
    ],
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
SCHEMAS = {"networks": NETWORKS, "pairs": PAIRS, "layers": LAYERS, "probes": PROBES, "timeline": TIMELINE}


@dataclass(frozen=True)
class Findings:
    members: Sequence[Member]  # the networks, and then the candidates for their parents
    count: int  # of the networks
    strangers: Strangers
    lineage: Lineage
    outliers: Outliers
    bank: Bank
    has_real_inputs: bool

    @property
    def networks(self) -> Sequence[Member]:
        return self.members[: self.count]

    @property
    def has_candidates(self) -> bool:
        return len(self.members) > self.count

    @property
    def related_to(self) -> str:
        """The column of `networks` that names the other end of a network's relation."""
        return "parent" if self.has_candidates else "nearest"

    @property
    def two(self) -> tuple[Signature, Signature] | None:
        """The networks, if there are exactly two and both run. A candidate counts as one."""
        if len(self.members) != 2 or not all(member.has_responses for member in self.members):
            return None
        return self.members[0].signature, self.members[1].signature

    @property
    def parent(self) -> np.ndarray:
        """Each network's pair with its likeliest candidate, or -1 if no candidate is its relative."""
        candidate = self.lineage.candidate
        return np.where(_of(self.lineage.relations, candidate, 0) > 0, candidate, -1)

    def others(self, pairs: np.ndarray) -> np.ndarray:
        """Given a pair or -1 for each network, return the other member of each, or -1."""
        ends = _of(self.lineage.pairs.first, pairs, 0) + _of(self.lineage.pairs.second, pairs, 0)
        return np.where(pairs < 0, -1, ends - np.arange(self.count))

    def names(self, indices: np.ndarray) -> list[str | None]:
        return [self.members[index].name if index >= 0 else None for index in indices]

    def claim(self, pair: int) -> tuple[str | None, str]:
        """Return the relation of a pair's first member to its second, and the evidence."""
        first, second = (self.members[side[pair]] for side in self.lineage.pairs[:2])
        return Relation(self.lineage.relations[pair]).word, evidence(first, second, self.lineage, pair)


def _of(values: np.ndarray, pairs: np.ndarray, missing: float = np.nan) -> np.ndarray:
    """Return the values of these pairs, where -1 stands for none."""
    return np.append(values, missing)[pairs]


def _table(schema: pa.Schema, *columns: Any) -> pa.Table:
    """Build a table in which NaN is null."""
    arrays = [
        pa.array(column, field.type, from_pandas=True) for field, column in zip(schema, columns, strict=True)
    ]
    return pa.table(arrays, schema=schema)


def networks(findings: Findings) -> pa.Table:
    lineage, pairs = findings.lineage, findings.lineage.pairs
    claimed = lineage.candidate if findings.has_candidates else lineage.nearest
    claims = [findings.claim(pair) if pair >= 0 else (None, NOT_FINITE) for pair in claimed]
    return _table(
        NETWORKS,
        [network.name for network in findings.networks],
        findings.names(findings.others(lineage.nearest)),
        _of(pairs.similarity, lineage.nearest),
        *findings.outliers,
        findings.names(findings.others(lineage.duplicate)),
        findings.names(findings.others(findings.parent)),
        _of(pairs.kinship, lineage.candidate),
        _margins(findings),
        [int(number) if number >= 0 else None for number in lineage.families.family],
        findings.names(findings.others(lineage.families.joined_by)),
        *zip(*claims, strict=True),
        [network.witnesses for network in findings.networks],
    )


def _margins(findings: Findings) -> np.ndarray:
    """Return each parent's lead over the runner-up or over strangers. With none, how far those are missed."""
    lineage, pairs = findings.lineage, findings.lineage.pairs
    leads = [
        _of(values, lineage.candidate)
        - np.fmax(_of(limits, lineage.candidate), _of(values, lineage.runner_up))
        for values, limits in (
            (pairs.kinship, pairs.kinship_limit),
            (pairs.weight_correlation, pairs.weight_limit),
        )
    ]
    by_kinship, by_weights = leads
    has_parent = findings.parent >= 0
    lead = np.where(np.isnan(by_kinship) | (has_parent & (by_kinship < 0)), by_weights, by_kinship)
    return np.where(has_parent, lead, -lead)


def pairs(findings: Findings) -> pa.Table:
    measured, relations = findings.lineage.pairs, findings.lineage.relations
    rows = np.flatnonzero(measured.second < findings.count)
    rows = rows[np.lexsort([-measured.similarity[rows], measured.first[rows]])]
    first, second, *measures = measured.take(rows)
    words = [Relation(relation).word for relation in relations[rows]]
    return _table(PAIRS, findings.names(first), findings.names(second), *measures, words)


def timeline(findings: Findings) -> pa.Table:
    rows = []
    for run in timelines(findings.networks, findings.lineage.families.family):
        for index, member in enumerate(findings.members[row] for row in run.members):
            moves = zip(run.layers, *(values[index].tolist() for values in run[3:]), strict=True)
            rows += [
                (member.origin.metrics, run.run, member.name, member.origin.step, *move) for move in moves
            ]
    if not rows:
        return TIMELINE.empty_table()
    metrics, *columns = zip(*rows, strict=True)
    table = _table(TIMELINE, *columns)
    for name in sorted(set().union(*metrics)):
        table = table.append_column(
            METRIC + printable(name), pa.array([own.get(name) for own in metrics], NUMBER)
        )
    return table


def layers(findings: Findings) -> pa.Table:
    lineage = findings.lineage
    compared = np.where(findings.parent >= 0, findings.parent, lineage.nearest)
    others = findings.others(np.maximum(compared, lineage.candidate) if findings.two else compared)
    firsts = [
        network.signature for network, other in zip(findings.networks, others, strict=True) if other >= 0
    ]
    seconds = [findings.members[other].signature for other in others if other >= 0]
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
