"""A comparison in a few lines."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hiddenprobe.comparison.outliers import ODD
from hiddenprobe.comparison.result import Comparison, findings_of
from hiddenprobe.core.errors import listed
from hiddenprobe.networks.families.huggingface.probes import texts_of
from hiddenprobe.networks.family import Bank

SHOWN = 5


def lines(comparison: Comparison, bank: Bank) -> list[str]:
    findings, rows = findings_of(comparison), comparison.networks.to_pylist()
    count = len(findings.networks) + len(findings.parents)
    heading = f"Compared {count:,} networks on {sum(map(len, bank.values())):,} probes."
    kin = _parents(rows) if findings.parents else _families(rows)
    duplicates = [
        f"{row['file']} = {row['duplicate_of']}"
        for row in rows
        if row["file"] > (row["duplicate_of"] or row["file"])
    ]
    return [
        heading,
        *(_diff(comparison, bank) if findings.two else _outliers(rows)),
        f"Duplicates: {listed(duplicates, SHOWN) or 'none'}.",
        *kin,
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
    odd = sorted((row for row in rows if row["outlier_score"] > ODD), key=lambda row: -row["outlier_score"])
    yield f"Outliers: {len(odd) or 'none'}."
    for row in odd[:SHOWN]:
        yield f"  {row['file']}: score {row['outlier_score']:.1f}, at {row['outlier_layer']}"


def _parents(rows: list[dict[str, Any]]) -> Iterator[str]:
    children = [row for row in rows if row["parent"]]
    yield f"Parents: found for {len(children):,} of {len(rows):,}."
    for row in children[: 2 * SHOWN]:
        yield f"  {row['file']} comes from {row['parent']} (margin {row['margin']:.2f})"
    if len(children) > 2 * SHOWN:
        yield f"  and {len(children) - 2 * SHOWN:,} more"


def _families(rows: list[dict[str, Any]]) -> Iterator[str]:
    sizes = np.bincount(np.array([row["family"] for row in rows if row["family"] is not None], int))
    yield f"Families: {len(sizes) or 'none'}. Without kin: {len(rows) - sizes.sum():,}."
    for number, size in enumerate(sizes[:SHOWN]):
        yield f"  {size:,} networks: {listed([row['file'] for row in rows if row['family'] == number], 3)}"
