"""Read a table the way people save one: as CSV, TSV, an Excel workbook, Parquet or JSON Lines."""

import csv
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from hiddenprobe.core.buckets import is_in_bucket, local_file
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.paths import expand_home

MAX_BYTES = 2**28
MAX_HEADER_ROW = 50
ONLY_NUMBERS = re.compile(r"[-+.\d][-+.,;\d\seE]*")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]

Row = dict[str, Any]


@dataclass(frozen=True)
class LabelTable:
    """The rows of a user's table, whatever format it was saved in."""

    file: Path | str
    # By line. Keys are column names as `column_name` spells them, and empty cells are left out.
    rows: dict[int, Row]
    columns: list[str]
    delimiter: str | None = None
    # A workbook's further sheets, which are not read.
    other_sheets: tuple[str, ...] = ()

    def at(self, line: int) -> str:
        """Name a line in a message."""
        return f"{self.file}, line {line}"


def column_name(text: object) -> str:
    """Normalise a header cell, so that letter case, spaces and hyphens make no difference."""
    normalised = unicodedata.normalize("NFKC", str(text)).replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", normalised.strip().casefold())


def read_label_table(file: Path | str, required: Sequence[str], may_lack_header: bool = False) -> LabelTable:
    """Read a table that has the `required` columns. Its format is told by the content.

    One that `may_lack_header` may also lack those columns. If it is only numbers, its columns are numbered.
    """
    try:
        local = local_file(file) if is_in_bucket(file) else expand_home(file)
        if local.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES >> 20} MiB, the limit for a table of labels.")
        data = local.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from None
    if data.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{file} is an old or locked workbook, or an archive. Save it as .xlsx or CSV.")
    if data.startswith(b"PK\3\4"):
        table = _read_workbook(file, data, required)
    elif data.startswith(b"PAR1"):
        table = _table_from_records(file, enumerate(_read_parquet(file, data), 1))
    elif (text := decode_text(file, data)).lstrip().startswith(("{", "[{", "[\n", "[\r")):
        table = _table_from_records(file, _parse_json_lines(file, text))
    elif may_lack_header and ONLY_NUMBERS.fullmatch(text.strip()):
        rows = enumerate((re.split(r"[,;\s]+", line.strip()) for line in text.splitlines()), 1)
        table = _table_from_records(
            file, ((line, {str(at): cell for at, cell in enumerate(cells) if cell}) for line, cells in rows)
        )
    else:
        table = _read_delimited(file, text, required)
    for name in () if may_lack_header else required:
        if column_name(name) not in table.columns:
            hint = unknown("column", name, table.columns) if table.columns else "it is empty."
            caveat = " (only its first sheet is read)" if table.other_sheets else ""
            raise InputError(f"{file}{caveat}: {hint}")
    return table


def decode_text(file: Path | str, data: bytes) -> str:
    """Return the text, in the first of `ENCODINGS` that fits every byte. UTF-16 needs its byte-order mark."""
    # An empty sample turns off the scoring of text as prose, by which names and numbers mislead: it takes
    # some UTF-8 tables for Windows-1252, and, if UTF-16 may go unmarked, some Windows-1252 ones for UTF-16.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise InputError(
            f"{file} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. Save it as UTF-8."
        )
    return str(match)


def _row(names: Iterable[str], values: Iterable[Any]) -> Row:
    """Pair names with values, leaving out unnamed columns and empty cells."""
    cells = zip(names, (value.strip() if isinstance(value, str) else value for value in values), strict=False)
    # Only NaN differs from itself.
    return {name: value for name, value in cells if name and value not in ("", None) and value == value}


def _column_names(file: Path | str, header: Iterable[object]) -> list[str]:
    names = [column_name(cell) for cell in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{file} has {count} columns called '{name}'.")
    return names


def _read_parquet(file: Path | str, data: bytes) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.read_table(pa.BufferReader(data)).to_pylist()
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{file} is not a whole Parquet file ({error}).") from None


def _parse_json_lines(file: Path | str, text: str) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            record = json.loads(line.strip().lstrip("\ufeff") or "{}")
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{file}, line {number}: JSON Lines needs one whole {{...}} object on each line."
            )
        yield number, record


def _table_from_records(file: Path | str, records: Iterable[tuple[int, Row]]) -> LabelTable:
    rows, columns = {}, dict[str, None]()
    for number, record in records:
        names = _column_names(file, record)
        columns |= dict.fromkeys(names)
        if cells := _row(names, record.values()):
            rows[number] = cells
    return LabelTable(file, rows, list(filter(None, columns)))


def _csv_rows(file: Path | str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _header_rank(line: int, cells: Sequence[Any], required: Sequence[str]) -> tuple[int, bool, int]:
    """Rank a row as the header: the first with the most `required` names wins. Titles lie above it."""
    matches = {*map(column_name, required)} & {*map(column_name, cells)}
    # A title fills only the first cell. A header may leave that empty, above pandas's index.
    return len(matches), any(cell != "" for cell in cells[1:]), -line


def _read_delimited(file: Path | str, text: str, required: Sequence[str]) -> LabelTable:
    """Read CSV with whichever delimiter gives the best header."""
    sample = text[: 2**16]
    candidates = [
        (separator, *row)
        for separator in ",;\t|"
        for row in islice(_csv_rows(file, sample, separator), MAX_HEADER_ROW)
    ]
    delimiter, header_line, header = max(
        candidates, key=lambda row: _header_rank(row[1], row[2], required), default=(",", 0, [])
    )
    advice = f"Put quotes around a value with {delimiter!r} in it."
    table = _table_below_header(file, _csv_rows(file, text, delimiter), header_line, header, advice)
    return replace(table, delimiter=delimiter)


def _read_workbook(file: Path | str, data: bytes, required: Sequence[str]) -> LabelTable:
    """Read the first sheet. A formula gives the value that was last computed for it."""
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
            raise InputError(
                f"{file} unpacks to over {MAX_BYTES >> 20} MiB, the limit for a table of labels."
            )
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it does not know
            first_sheet, *other_sheets = openpyxl.load_workbook(
                io.BytesIO(data), read_only=True, data_only=True
            ).worksheets
            first_sheet.reset_dimensions()  # some programs state too few rows
            grid = [["" if cell is None else cell for cell in row] for row in first_sheet.values]
    except InputError:
        raise
    except Exception as error:  # the zip, XML and workbook readers each have their own
        raise InputError(
            f"{file} is not a whole .xlsx workbook ({str(error)[:120]}). Save it as .xlsx or CSV."
        ) from None
    lines = list(enumerate(grid, 1))
    header_line, header = max(
        lines[:MAX_HEADER_ROW], key=lambda row: _header_rank(row[0], row[1], required), default=(0, [])
    )
    table = _table_below_header(file, lines, header_line, header, "Give that column a name.")
    return replace(table, other_sheets=tuple(sheet.title for sheet in other_sheets))


def _table_below_header(
    file: Path | str, lines: Iterable[tuple[int, list[Any]]], header_line: int, header: list[Any], advice: str
) -> LabelTable:
    names, rows = _column_names(file, header), {}
    width = max((position for position, name in enumerate(names, 1) if name), default=1)
    for line, cells in lines:
        if line <= header_line or cells == header:  # files that were joined repeat their header
            continue
        if any(str(cell).strip() for cell in cells[width:]):
            raise InputError(f"{file}, line {line}: it has more cells than the header. {advice}")
        if row := _row(names, cells):
            rows[line] = row
    return LabelTable(file, rows, list(filter(None, names)))
