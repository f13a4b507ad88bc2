"""A comparison in a few lines."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from hiddenprobe.comparison.evidence import DISAGREE, VERBS
from hiddenprobe.comparison.outliers import ODD
from hiddenprobe.comparison.result import Comparison, findings_of
from hiddenprobe.core.errors import listed
from hiddenprobe.networks.families.huggingface.probes import texts_of
from hiddenprobe.networks.family import Bank

SHOWN = 5


def lines(comparison: Comparison, bank: Bank) -> list[str]:
    findings, rows = findings_of(comparison), comparison.networks.to_pylist()
    ran = sum(member.has_run for member in findings.members)
    witnesses = "their weights alone"
    if ran:
        whose = "their responses" if ran == len(findings.members) else f"the responses of {ran:,}"
        witnesses = f"their weights, and {whose} to {sum(map(len, bank.values())):,} probes"
    return [
        f"Compared {len(findings.members):,} networks by {witnesses}.",
        *(_diff(comparison, bank) if findings.two else _outliers(rows)),
        *(_candidates(rows) if findings.has_candidates else _families(rows)),
        *_relations(rows, "parent" if findings.has_candidates else "nearest"),
        *_timelines(comparison.timeline.to_pylist()),
    ]


def probe_name(bank: Bank, index: int) -> str:
    return repr(texts_of(bank["text"])[index][:80]) if "text" in bank else f"probe {index}"


def _diff(comparison: Comparison, bank: Bank) -> Iterator[str]:
    first = comparison.layers["file"][0].as_py()
    layers = [row for row in comparison.layers.to_pylist() if row["file"] == first]
    yield f"How far each layer of {first} lies from {layers[0]['other']}, where 0 is the same units:"
    shown = {row["layer"] for row in sorted(layers, key=lambda row: -row["moved"])[: 4 * SHOWN]}
    width = max(map(len, shown))
    for row in layers:
        if row["layer"] in shown:
            yield f"  {row['layer']:{width}}  moved {row['moved']:.3f}, CKA {row['cka']:.3f}"
    if len(layers) > 4 * SHOWN:
        yield f"  Those moved most of its {len(layers):,} layers."
    probes = [probe_name(bank, index) for index in comparison.probes["probe"][:3].to_pylist()]
    yield f"They differ most on {', '.join(probes)}."


def _outliers(rows: list[dict[str, Any]]) -> Iterator[str]:
    scored = [row for row in rows if row["outlier_score"] is not None]
    odd = sorted((row for row in scored if row["outlier_score"] > ODD), key=lambda row: -row["outlier_score"])
    if scored:
        yield f"Outliers: {len(odd) or 'none'}."
    for row in odd[:SHOWN]:
        yield f"  {row['file']}: score {row['outlier_score']:.1f}, at {row['outlier_layer']}"


def _candidates(rows: list[dict[str, Any]]) -> Iterator[str]:
    related = sum(bool(row["parent"]) for row in rows)
    yield f"With a relative among the candidates: {related:,} of {len(rows):,}."
    for row in [row for row in rows if row["duplicate_of"] not in (None, row["parent"])][: 2 * SHOWN]:
        if row["file"] > row["duplicate_of"]:
            yield f"  {row['file']} {VERBS['identical']} {row['duplicate_of']}."


def _relations(rows: list[dict[str, Any]], other: str) -> Iterator[str]:
    """List the strongest claims first, and each pair once."""
    said = set()
    for relation, verb in VERBS.items():
        claims = []
        for row in rows:
            if row["relation"] == relation and frozenset((row["file"], row[other])) not in said:
                said.add(frozenset((row["file"], row[other])))
                claims.append(row)
        if claims:
            yield f"{relation.replace('_', ' ').capitalize()}: {len(claims):,}."
        for row in claims[:SHOWN]:
            yield f"  {row['file']} {verb} {row[other]}. {row['evidence']}"
    if len(rows) <= 2 and not said:
        yield f"No sign of a common origin. {rows[0]['evidence']}"
    if disputed := [row["file"] for row in rows if DISAGREE in row["evidence"]]:
        yield f"{DISAGREE} on {len(disputed):,}: {listed(disputed, 3)}."


def _timelines(rows: list[dict[str, Any]]) -> Iterator[str]:
    jumps = defaultdict(list)
    for row in rows:
        if row["jumped"]:
            jumps[row["run"], row["step"]].append(row["layer"])
    if rows:
        yield f"Timelines: {len({row['run'] for row in rows}):,}. Jumps: {len(jumps) or 'none'}."
    for (run, step), layers in list(jumps.items())[:SHOWN]:
        yield f"  {run} jumps at step {step:,}, in the layer{'s' * (len(layers) > 1)} {listed(layers, 3)}"


def _families(rows: list[dict[str, Any]]) -> Iterator[str]:
    sizes = np.bincount(np.array([row["family"] for row in rows if row["family"] is not None], int))
    yield f"Families: {len(sizes) or 'none'}. Without relatives: {len(rows) - sizes.sum():,}."
    for number, size in enumerate(sizes[:SHOWN]):
        yield f"  {size:,} networks: {listed([row['file'] for row in rows if row['family'] == number], 3)}"
