"""The report's numbers."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from hiddenprobe import arrow
from stages.report.config import ReportConfig
from stages.support.files import Artifact
from stages.support.units import in_time

RESULTS = arrow.versioned(
    "results",
    1,
    [
        ("method", pa.string()),
        ("mode", pa.string()),
        ("seed", pa.int64()),
        ("split", pa.string()),
        ("metric", pa.string()),
        ("value", pa.float64()),
    ],
)
METRIC_NAMES = {"kendall_tau": "Kendall's tau", "accuracy": "accuracy"}

Table = list[list[str]]  # the header, then the rows


@dataclass(frozen=True)
class Fitted:
    method: str
    artifact: Artifact

    def __getitem__(self, fact: str) -> Any:
        return self.artifact.summary[fact]


def fits_of(config: ReportConfig, inputs: Mapping[str, Artifact]) -> list[Fitted]:
    return [Fitted(inputs[name].summary["method"], inputs[name]) for name in config.fits]


def by_method(fits: Sequence[Fitted]) -> dict[str, list[Fitted]]:
    return {fit.method: [each for each in fits if each.method == fit.method] for fit in fits}


def results(fits: Sequence[Fitted]) -> pl.DataFrame:
    rows = [
        dict(zip(RESULTS.names, (fit.method, fit["mode"], fit["seed"], split, metric, value), strict=True))
        for fit in fits
        for split, scores in fit["scores"].items()
        for metric, value in scores.items()
    ]
    return pl.DataFrame(pa.Table.from_pylist(rows, RESULTS))


def mean_and_error(values: pl.Series) -> tuple[float, float | None] | None:
    """The mean over seeds and its standard error; None if any seed's score is undefined."""
    if not len(values) or values.has_nulls():
        return None
    numbers = values.to_numpy()
    return float(numbers.mean()), float(numbers.std(ddof=1)) / math.sqrt(len(numbers)) if len(
        numbers
    ) > 1 else None


def _cell(values: pl.Series) -> str:
    if not (found := mean_and_error(values)):
        return "undefined"
    return f"{found[0]:.3f}" + ("" if found[1] is None else f" ± {found[1]:.3f}")


def headline_table(results: pl.DataFrame, fits: Sequence[Fitted]) -> Table:
    metric = fits[0]["metric"]
    table = [
        ["method", "mode", "seeds", f"test {METRIC_NAMES[metric]}", "validation", "parameters", "training"]
    ]
    for method, own in by_method(fits).items():
        scores = [
            _cell(results.filter(method=method, metric=metric, split=split)["value"])
            for split in ("test", "val")
        ]
        seconds = sum(fit["train_seconds"] for fit in own) / len(own)
        table.append(
            [method, own[0]["mode"], str(len(own)), *scores, f"{own[0]['parameters']:,}", in_time(seconds)]
        )
    return table


def notes(config: ReportConfig, inputs: Mapping[str, Artifact], results: pl.DataFrame) -> list[str]:
    """What a reader must know to take the table the right way."""
    lines = [f"The zoo ({config.zoo}) was trained here, so these are not a published benchmark's scores."]
    ceilings = results.filter(metric="tau_ceiling", split="test")["value"].drop_nulls()
    if len(ceilings):
        lines.append(f"Tied test labels cap tau at {ceilings[0]:.3f} for predictions without ties.")
    if results["seed"].n_unique() > 1:
        lines.append("Scores are the mean ± the standard error over seeds.")
    return lines


def markdown(title: str, table: Table, notes: Sequence[str]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&#])", r"\\\1", " ".join(text.split()))

    rows = [f"| {' | '.join(map(plain, row))} |" for row in table]
    rows.insert(1, "|" + "---|" * len(table[0]))
    return "\n\n".join([f"# {plain(title)}", "\n".join(rows), *map(plain, notes)]) + "\n"
