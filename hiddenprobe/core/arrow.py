"""Tensors in Parquet: flat Arrow lists under a declared, versioned schema."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hiddenprobe.core import migrations
from hiddenprobe.core.errors import InputError, check_version
from hiddenprobe.core.storage import Location

# A reader decodes whole groups, so this bounds its memory and the rows that it wastes.
ROW_GROUP_BYTES = 2**21


def versioned(name: str, version: int, fields: Sequence[pa.Field | tuple[str, pa.DataType]]) -> pa.Schema:
    """Return a schema whose metadata names its format and version, which readers check."""
    return pa.schema(fields, metadata={"hiddenprobe.format": name, "hiddenprobe.version": str(version)})


def lists(rows: Sequence[np.ndarray], value_type: pa.DataType) -> pa.Array:
    """Return a list column with one flattened array in each row."""
    offsets = np.cumsum([0, *(row.size for row in rows)])
    values = np.concatenate([row.ravel() for row in rows]) if len(rows) else np.empty(0)
    values = values.astype(value_type.to_pandas_dtype(), copy=False)
    return pa.LargeListArray.from_arrays(offsets, pa.array(values))


def blobs(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    """Return a binary column whose rows are the next `lengths` numbers of `values`, without a copy.

    Parquet encodes a list number by number, which takes ten times as long as copying its bytes.
    """
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]) * values.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)


def numbers(rows: pa.Table, name: str) -> np.ndarray:
    """Return end to end the numbers of a list column, or of `blobs` whose one type is in `<name>_dtype`."""
    column = rows[name].combine_chunks()
    if not pa.types.is_large_binary(column.type):
        return flat(column)[0]
    _, offsets, data = column.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[column.offset, column.offset + len(column)]]
    return np.frombuffer(data[start:stop], rows[f"{name}_dtype"][0].as_py())


def flat(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return a list column's values end to end, and the length of each row."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.flatten().to_numpy(), np.diff(column.offsets.to_numpy())


def rows_of(column: pa.Array | pa.ChunkedArray) -> list[np.ndarray]:
    """Return each row of a list column as an array."""
    values, lengths = flat(column)
    return np.split(values, np.cumsum(lengths)[:-1]) if len(lengths) else []


def to_parquet(table: pa.Table) -> pa.Buffer:
    """Encode the table as Parquet, with page checksums and row groups of about `ROW_GROUP_BYTES`."""
    scalar_columns = [
        field.name
        for field in table.schema
        if not pa.types.is_nested(field.type) and not pa.types.is_large_binary(field.type)
    ]
    rows_per_group = max(1, table.num_rows * ROW_GROUP_BYTES // max(table.nbytes, 1))
    has_blobs = any(pa.types.is_large_binary(field.type) for field in table.schema)  # which hardly shrink
    sink = pa.BufferOutputStream()
    # Tensors neither repeat nor sort, so dictionaries and statistics would only slow them down.
    pq.write_table(
        table,
        sink,
        row_group_size=rows_per_group,
        compression=dict.fromkeys(scalar_columns, "snappy") if has_blobs else "snappy",
        use_dictionary=scalar_columns,
        write_statistics=scalar_columns,
        write_page_checksum=True,
        write_batch_size=2**16,
    )
    return sink.getvalue()


def read_groups(file: Location, schema: pa.Schema, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the file's row groups, after checking that its format and version fit `schema`."""
    with _open_parquet(file) as parquet:
        _check_format(file, parquet.schema_arrow, schema)
        for group in range(parquet.num_row_groups):
            yield _read_group(parquet, group, columns)


def read_group(file: Location, schema: pa.Schema, group: int) -> pa.Table:
    """Return one row group, with those of `schema`'s columns that the file's version has."""
    with _open_parquet(file) as parquet:
        return _read_group(parquet, group, schema.names)


def read_slice(
    files: Sequence[Location], schema: pa.Schema, columns: Sequence[str], start: int, stop: int
) -> Iterator[pa.Table]:
    """Yield rows `start` to `stop` of the files laid end to end. No other row group is decoded."""
    end = 0
    for file in files:
        with _open_parquet(file) as parquet:
            _check_format(file, parquet.schema_arrow, schema)
            for group in range(parquet.num_row_groups):
                begin, end = end, end + parquet.metadata.row_group(group).num_rows
                if begin < stop and start < end:
                    rows = _read_group(parquet, group, columns)
                    yield rows.slice(max(0, start - begin), min(stop, end) - max(start, begin))
        if end >= stop:
            return


def _read_group(parquet: pq.ParquetFile, group: int, columns: Sequence[str]) -> pa.Table:
    rows = migrations.table_rows(
        parquet.read_row_group(group, list(columns), use_threads=False), list(columns)
    )
    return rows.select([name for name in dict.fromkeys(columns) if name in rows.column_names])


def has_format(file: Location, schema: pa.Schema) -> bool:
    """Return whether the file is a table of `schema`'s format, in a version that this release reads."""
    try:
        with _open_parquet(file) as parquet:
            _check_format(file, parquet.schema_arrow, schema)
    except (InputError, OSError):
        return False
    return True


def _check_format(file: Location, stored: pa.Schema, expected: pa.Schema) -> None:
    metadata, name = stored.metadata or {}, expected.metadata[b"hiddenprobe.format"]
    version = metadata.get(b"hiddenprobe.version", b"")
    newest = int(expected.metadata[b"hiddenprobe.version"])
    check_version(str(file), int(version) if version.isdigit() else None, newest)
    if metadata.get(b"hiddenprobe.format") != name:
        raise InputError(f"{file} is not a {name.decode()} table.")


def row_count(file: Location) -> int:
    with _open_parquet(file) as parquet:
        return parquet.metadata.num_rows


def column_names(file: Location) -> list[str]:
    with _open_parquet(file) as parquet:
        return parquet.schema_arrow.names


@contextmanager
def _open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    with file.open() as source:
        try:
            yield pq.ParquetFile(source, page_checksum_verification=True)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise OSError(
                f"cannot read {file} ({error}). If it is damaged, delete it and run again."
            ) from error


def read(files: Sequence[Location], schema: pa.Schema, columns: Sequence[str]) -> pa.Table:
    """Read `columns` from all the files into one table, which is empty if there are none."""
    groups = [group for file in files for group in read_groups(file, schema, columns)]
    return pa.concat_tables(groups) if groups else schema.empty_table().select(list(columns))
