"""A comparison in a few lines."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from hiddenprobe.comparison.compared import ComparedNetworks
from hiddenprobe.comparison.evidence import DISAGREE, VERBS
from hiddenprobe.comparison.outliers import ODD
from hiddenprobe.comparison.tables import Findings
from hiddenprobe.comparison.thresholds import FALSE_ALARM
from hiddenprobe.core.errors import listed
from hiddenprobe.networks.families.huggingface.probes import texts_of
from hiddenprobe.networks.family import Bank

SHOWN = 5


def lines(comparison: ComparedNetworks) -> list[str]:
    findings, rows = comparison.findings, comparison.networks.to_pylist()
    return [
        heading(findings),
        *(_diff(comparison, findings.bank) if findings.two else _outliers(rows)),
        *(_candidates(rows) if findings.has_candidates else _families(rows)),
        *_relations(rows, findings.related_to),
        *_timelines(comparison),
    ]


def heading(findings: Findings) -> str:
    ran, witnesses = sum(member.has_run for member in findings.members), "their weights alone"
    if ran:
        whose = "their responses" if ran == len(findings.members) else f"the responses of {ran:,}"
        witnesses = f"their weights, and {whose} to {sum(map(len, findings.bank.values())):,} probes"
    return f"Compared {len(findings.members):,} networks by {witnesses}."


def verdict(comparison: ComparedNetworks) -> list[str]:
    """Return the answer, how sure it is, and what to do next."""
    findings, rows = comparison.findings, comparison.networks.to_pylist()
    counts, family = Counter(row["relation"] for row in rows), findings.lineage.families.family
    answer = next(_candidates(rows))
    if not findings.has_candidates:
        families = f"{family.max() + 1:,} {'family' if family.max() == 0 else 'families'}"
        answer = f"{(family >= 0).sum():,} of {len(rows):,} networks have relatives, in {families}."
        answer = (
            answer if family.max() >= 0 else f"No two of these {len(rows):,} networks show a common origin."
        )
    claims = [
        f"{relation.replace('_', ' ')} ({counts[relation]:,})" for relation in VERBS if counts[relation]
    ]
    odd = _odd(rows)
    disputed = sum(DISAGREE in row["evidence"] for row in rows)
    sentences = [
        answer,
        f"Each one's relation to its {findings.related_to}: {', '.join(claims)}." if claims else "",
        f"{heading(findings)} The limits allow a {FALSE_ALARM:.0%} chance of any false relation, "
        "by a model of strangers. A common origin may be only a seed."
        + (f" {DISAGREE} on {disputed:,}." if disputed else ""),
        " ".join(line.strip().rstrip(".") + "." for line in islice(_timelines(comparison), 2)),
    ]
    if odd:
        sentences.append(f"Next, look at the outliers ({len(odd):,}), and first at {odd[0]['file']}.")
    elif counts["same_responses"]:
        sentences.append(
            "Next, give real inputs as the probes, which may tell apart those that respond alike."
        )
    elif not any(member.has_run for member in findings.members):
        sentences.append(
            "Next, give an architecture, so that responses can find outliers and reordered copies."
        )
    else:
        sentences.append("No network is an outlier. Read a link's evidence before you rely on it.")
    return list(filter(None, sentences))


def probe_name(bank: Bank, index: int) -> str:
    return repr(texts_of(bank["text"])[index][:80]) if "text" in bank else f"probe {index}"


def first_networks_layers(comparison: ComparedNetworks) -> list[dict[str, Any]]:
    first = comparison.findings.members[0].name
    return [row for row in comparison.layers.to_pylist() if row["file"] == first]


def _diff(comparison: ComparedNetworks, bank: Bank) -> Iterator[str]:
    layers = first_networks_layers(comparison)
    first, other = layers[0]["file"], layers[0]["other"]
    yield f"How far each layer of {first} lies from {other}, where 0 is the same units:"
    shown = {row["layer"] for row in sorted(layers, key=lambda row: -row["moved"])[: 4 * SHOWN]}
    width = max(map(len, shown))
    for row in layers:
        if row["layer"] in shown:
            yield f"  {row['layer']:{width}}  moved {row['moved']:.3f}, CKA {row['cka']:.3f}"
    if len(layers) > 4 * SHOWN:
        yield f"  Those moved most of its {len(layers):,} layers."
    probes = [probe_name(bank, index) for index in comparison.probes["probe"][:3].to_pylist()]
    yield f"They differ most on {', '.join(probes)}."


def _odd(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the outliers, from the highest score down."""
    odd = [row for row in rows if (row["outlier_score"] or 0) > ODD]
    return sorted(odd, key=lambda row: -row["outlier_score"])


def _outliers(rows: list[dict[str, Any]]) -> Iterator[str]:
    odd = _odd(rows)
    if any(row["outlier_score"] is not None for row in rows):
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


def _timelines(comparison: ComparedNetworks) -> Iterator[str]:
    table, jumps = comparison.timeline, defaultdict(list)
    for row in table.filter(table["jumped"]).to_pylist():
        jumps[row["run"], row["step"]].append(row["layer"])
    if len(table):
        yield f"Timelines: {len(table['run'].unique()):,}. Jumps: {len(jumps) or 'none'}."
    for (run, step), layers in list(jumps.items())[:SHOWN]:
        yield f"  {run} jumps at step {step:,}, in the layer{'s' * (len(layers) > 1)} {listed(layers, 3)}"


def _families(rows: list[dict[str, Any]]) -> Iterator[str]:
    sizes = np.bincount(np.array([row["family"] for row in rows if row["family"] is not None], int))
    yield f"Families: {len(sizes) or 'none'}. Without relatives: {len(rows) - sizes.sum():,}."
    for number, size in enumerate(sizes[:SHOWN]):
        yield f"  {size:,} networks: {listed([row['file'] for row in rows if row['family'] == number], 3)}"
