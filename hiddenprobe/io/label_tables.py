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

from hiddenprobe.core.errors import InputError, unknown

MAX_BYTES = 2**28
HEADER_WITHIN = 50  # rows
ENCODINGS = ["utf_8", "utf_16", "cp1252"]

Row = dict[str, Any]


@dataclass(frozen=True)
class LabelTable:
    file: Path
    # By line. Keys are column names as `column_name` spells them, and empty cells are left out.
    rows: dict[int, Row]
    columns: list[str]
    delimiter: str | None = None
    # A workbook's further sheets, which are not read.
    other_sheets: tuple[str, ...] = ()

    def at(self, line: int) -> str:
        return f"{self.file}, line {line}"


def column_name(text: object) -> str:
    plain = unicodedata.normalize("NFKC", str(text)).replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", plain.strip().casefold())


def read_label_table(file: Path, needed: Sequence[str]) -> LabelTable:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES >> 20} MiB, the limit for a table of labels.")
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from None
    if data.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{file} is an old or locked workbook, or an archive. Save it as .xlsx or CSV.")
    if data.startswith(b"PK\3\4"):
        sheet = _workbook(file, data, needed)
    elif data.startswith(b"PAR1"):
        sheet = _of_records(file, enumerate(_parquet(file), 1))
    elif (text := _decode(file, data)).lstrip().startswith(("{", "[{", "[\n", "[\r")):
        sheet = _of_records(file, _json_lines(file, text))
    else:
        sheet = _delimited(file, text, needed)
    for name in needed:
        if column_name(name) not in sheet.columns:
            hint = unknown("column", name, sheet.columns) if sheet.columns else "it is empty."
            where = " (only its first sheet is read)" if sheet.other_sheets else ""
            raise InputError(f"{file}{where}: {hint}")
    return sheet


def _decode(file: Path, data: bytes) -> str:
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


def _cells(names: Iterable[str], values: Iterable[Any]) -> Row:
    cells = zip(names, (each.strip() if isinstance(each, str) else each for each in values), strict=False)
    return {name: each for name, each in cells if name and each not in ("", None) and each == each}


def _names(file: Path, header: Iterable[object]) -> list[str]:
    names = [column_name(each) for each in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{file} has {count} columns called '{name}'.")
    return names


def _parquet(file: Path) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.read_table(file).to_pylist()
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{file} is not a whole Parquet file ({error}).") from None


def _json_lines(file: Path, text: str) -> Iterator[tuple[int, Row]]:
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


def _of_records(file: Path, records: Iterable[tuple[int, Row]]) -> LabelTable:
    rows, columns = {}, dict[str, None]()
    for number, record in records:
        names = _names(file, record)
        columns |= dict.fromkeys(names)
        if cells := _cells(names, record.values()):
            rows[number] = cells
    return LabelTable(file, rows, list(filter(None, columns)))


def _records(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _header_rank(line: int, cells: Sequence[Any], needed: Sequence[str]) -> tuple[int, bool, int]:
    """The header is the first row that has the most `needed` names. Titles lie above it."""
    named = {*map(column_name, needed)} & {*map(column_name, cells)}
    return len(named), sum(cell != "" for cell in cells) > 1, -line


def _delimited(file: Path, text: str, needed: Sequence[str]) -> LabelTable:
    start = text[: 2**16]
    candidates = [
        (mark, *row) for mark in ",;\t|" for row in islice(_records(file, start, mark), HEADER_WITHIN)
    ]
    delimiter, top, header = max(
        candidates, key=lambda row: _header_rank(row[1], row[2], needed), default=(",", 0, [])
    )
    advice = f"Put quotes around a value with {delimiter!r} in it."
    sheet = _under_header(file, _records(file, text, delimiter), top, header, advice)
    return replace(sheet, delimiter=delimiter)


def _workbook(file: Path, data: bytes, needed: Sequence[str]) -> LabelTable:
    """The first sheet. A formula is read as the value that was last computed for it."""
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
            raise InputError(
                f"{file} unpacks to over {MAX_BYTES >> 20} MiB, the limit for a table of labels."
            )
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it does not know
            first, *others = openpyxl.load_workbook(
                io.BytesIO(data), read_only=True, data_only=True
            ).worksheets
            first.reset_dimensions()  # some programs state too few rows
            grid = [["" if cell is None else cell for cell in row] for row in first.values]
    except InputError:
        raise
    except Exception as error:  # the zip, XML and workbook readers each have their own
        raise InputError(
            f"{file} is not a whole .xlsx workbook ({str(error)[:120]}). Save it as .xlsx or CSV."
        ) from None
    lines = list(enumerate(grid, 1))
    top, header = max(
        lines[:HEADER_WITHIN], key=lambda row: _header_rank(row[0], row[1], needed), default=(0, [])
    )
    sheet = _under_header(file, lines, top, header, "Give that column a name.")
    return replace(sheet, other_sheets=tuple(other.title for other in others))


def _under_header(
    file: Path, lines: Iterable[tuple[int, list[Any]]], top: int, header: list[Any], advice: str
) -> LabelTable:
    names, rows = _names(file, header), {}
    width = max((place for place, name in enumerate(names, 1) if name), default=1)
    for line, cells in lines:
        if line <= top or cells == header:  # files that were joined repeat their header
            continue
        if any(str(cell).strip() for cell in cells[width:]):
            raise InputError(f"{file}, line {line}: it has more cells than the header. {advice}")
        if row := _cells(names, cells):
            rows[line] = row
    return LabelTable(file, rows, list(filter(None, names)))
