"""The table that `predict --output` writes, as Parquet or CSV."""

import csv
import io

import pyarrow as pa

from hiddenprobe.core import arrow, outputs
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.predictor.score_table import SCORE_COLUMN, SCORES
from hiddenprobe.reports.csv_files import to_csv

MAX_HEADER_BYTES = 2**22


def check_replaceable(file: Location, overwrite: bool) -> None:
    """Refuse to replace anything but an earlier table of scores, unless the user said to."""
    if file.exists() and file.size() is None:
        raise InputError(f"--output: {file} is a folder.")
    recognisers = {} if overwrite else {file.name: _holds_only_scores}
    refusal = "is not a table of scores that 'predict' wrote. "
    refusal += "Choose another name, or add --overwrite to replace it."
    outputs.check_replaceable(file.parent, recognisers, refusal)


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
    if columns[:1] != ["file"] or "unfamiliar" not in columns or not columns[1].startswith("prediction"):
        return False
    # `predict` writes only effects and embeddings after "unfamiliar".
    later = columns[columns.index("unfamiliar") + 1 :]
    is_ours = all(name.startswith(("effect_of_", "embedding")) for name in later)
    return is_ours and all(map(SCORE_COLUMN.fullmatch, columns[1:]))


def write_scores(rows: pa.Table, file: Location) -> None:
    file.write(arrow.to_parquet(rows) if _is_parquet(file) else _csv(rows))


def _is_parquet(file: Location) -> bool:
    return file.name.lower().endswith(".parquet")


def _csv(rows: pa.Table) -> bytes:
    digits = 17 if rows[1].type == pa.float64() else 9  # enough to read the same number back
    records = rows.to_pylist()
    names = [name for name in rows.column_names if name != "embedding"]
    header = [*names, *(f"embedding_{index}" for index in range(len(records[0].get("embedding", ()))))]
    return to_csv([header, *([*map(row.get, names), *row.get("embedding", ())] for row in records)], digits)
