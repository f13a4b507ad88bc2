"""The table that `predict --output` writes, as Parquet or CSV."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.numbers import is_number
from stages.predict import SCORES

MAX_HEADER_BYTES = 2**22


def check_replaceable(file: Location, overwrite: bool) -> None:
    """Refuse to replace anything but an earlier table of scores, unless the user said to."""
    if not file.exists():
        return
    if file.size() is None:
        raise InputError(f"--output: {file} is a folder.")
    if not overwrite and not _holds_only_scores(file):
        raise InputError(
            f"--output: {file} exists, and is not a table of scores that 'predict' wrote. "
            "Choose another name, or add --overwrite to replace it."
        )


def _holds_only_scores(file: Location) -> bool:
    """Return whether `file` has only the columns of `predict`, and none that the user added."""
    if _is_parquet(file):
        columns = arrow.column_names(file) if arrow.has_format(file, SCORES) else []
    else:
        with file.open() as stream:
            start = stream.read(MAX_HEADER_BYTES).decode("utf-8-sig", "replace")
        try:
            columns = next(csv.reader(io.StringIO(start, newline="")), [])
        except csv.Error:
            return False
    score_column = re.compile(r"probability_.*|unfamiliar|embedding(_\d+)?", re.DOTALL)
    return (
        columns[:2] == ["file", "prediction"]
        and "unfamiliar" in columns
        and all(map(score_column.fullmatch, columns[2:]))
    )


def write_scores(rows: pa.Table, file: Location) -> None:
    file.write(arrow.to_parquet(rows) if _is_parquet(file) else _csv(rows))


def _is_parquet(file: Location) -> bool:
    return file.name.lower().endswith(".parquet")


def _csv(rows: pa.Table) -> bytes:
    digits = 17 if rows["prediction"].type == pa.float64() else 9  # enough to read the same number back

    def cells(row: dict[str, Any]) -> Iterator[Any]:
        for cell in [*(row[name] for name in row if name != "embedding"), *row.get("embedding", ())]:
            if isinstance(cell, float):
                yield f"{cell:.{digits}g}"
            elif (
                isinstance(cell, str)
                and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
                and not is_number(cell)
            ):
                yield f"'{cell}"  # a spreadsheet would run it as a formula
            else:
                yield cell

    records, text = rows.to_pylist(), io.StringIO()
    header = [name for name in rows.column_names if name != "embedding"]
    header += [f"embedding_{index}" for index in range(len(records[0].get("embedding", ())))]
    csv.writer(text, lineterminator="\n").writerows([header, *map(cells, records)])
    return text.getvalue().encode()
