"""The Small CNN Zoo (Unterthiner et al., 2020), with the split of Zhou et al. (2023).

Its tar.xz can only be read in order, and gives 5.4 GB of weights before it says which rows are final. So the
rows that usually are, every ninth, go to a temporary file. If that was wrong, it is read again.
"""

import csv
import gzip
import io
import math
import random
import re
import tempfile
from collections.abc import Container, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import BAD_ARRAY_HEADER, InputError, Unreadable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.archives import check_size, open_archive
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, small_cnn
from hiddenprobe.networks.state_dicts import finite
from hiddenprobe.zoo.published import reading
from hiddenprobe.zoo.published.reading import Files, Finding, Survey, Tally
from hiddenprobe.zoo.published.settings import SmallCnnZoo
from hiddenprobe.zoo.rejects import Reject
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {
    **{f"config.{name}": pa.string() for name in ("activation", "optimizer", "w_init")},
    **{f"config.{name}": pa.float64() for name in ("dropout", "init_std", "l2reg", "learning_rate")},
    **dict.fromkeys(("config.train_fraction", "test_loss", "train_accuracy", "train_loss"), pa.float64()),
}
LAST_EPOCH = 86
WEIGHT_COUNT = 4970
MAX_ROWS = 1_000_000


def official_split(permutation: list[int], final: Container[int]) -> dict[int, str]:
    """Return the split of each row of a final epoch, as the published loader draws it."""
    if permutation and permutation[0] in permutation[1:]:
        permutation = permutation[1:]  # the files begin with a stray header, "0"
    rows = [row for row in permutation if row in final]
    half = len(rows) // 2
    order = list(range(half))
    random.Random(0).shuffle(order)
    train_count = math.floor(0.8 * half)
    splits = {rows[index]: "train" if rank < train_count else "val" for rank, index in enumerate(order)}
    return splits | dict.fromkeys(rows[half:], "test")


def survey(settings: SmallCnnZoo, files: Files, shard_size: int) -> Survey:
    return Survey([None])


def read(settings: SmallCnnZoo, files: Files, shard: None) -> Iterator[Finding]:
    try:
        permutation = [int(line) for line in reading.read_split_file(files[1]).decode("utf-8-sig").split()]
    except ValueError as error:
        raise InputError(f"{files[1]} is not a list of row numbers ({str(error)[:80]}).") from None
    with tempfile.TemporaryFile() as spill:
        contents = _scan(files[0], range(8, MAX_ROWS, 9), spill)
        (count, offsets), (metric_rows, final) = contents["weights.npy"], contents["metrics.csv.gz"]
        if count != metric_rows:
            raise InputError(f"{files[0]} has {count:,} rows of weights and {metric_rows:,} rows of metrics.")
        splits = official_split(permutation, final)
        if splits.keys() - offsets.keys():
            _, offsets = _scan(files[0], splits, spill)["weights.npy"]
        yield Tally("size", "rows", count)
        yield Tally("skipped", "not a run's last epoch", count - len(final))
        yield Tally("skipped", "not in the split", len(final) - len(splits))
        networks = {name: small_cnn(1, settings.side, name, 10) for name in ("relu", "tanh")}
        for row in sorted(splits):
            spill.seek(offsets[row])
            weights = np.frombuffer(spill.read(4 * WEIGHT_COUNT), "<f4")[contents["layout.csv"]]
            yield _record_or_reject(str(row), splits[row], final[row], networks, weights)


def _record_or_reject(
    name: str, split: str, metrics: dict[str, Any], networks: dict[str, CnnArchitecture], weights: np.ndarray
) -> Finding:
    try:
        activation = metrics["config.activation"]
        if activation not in networks:
            raise Unreadable("bad architecture", f"its activation is {activation}")
        label = math.nan if metrics["test_accuracy"] is None else metrics["test_accuracy"]
        return ZooRecord(name, name, split, label, networks[activation], finite(weights), metrics)
    except Unreadable as error:
        return Reject(name, split, error.reason, error.detail)


def _scan(archive: Location, rows: Container[int], spill: IO[bytes]) -> dict[str, Any]:
    """Read the tar's three files in one pass, in whatever order they come, and return them by name."""
    contents: dict[str, Any] = {}
    with open_archive(archive) as opened:
        for entry in opened.entries():
            name = reading.path_suffix(entry.name, 1)
            try:
                if name == "weights.npy":
                    contents[name] = _spill_rows(opened.file, rows, spill)
                elif name == "layout.csv":
                    contents[name] = _keras_to_torch_index(opened.read(entry, 2**20))
                elif name == "metrics.csv.gz":
                    contents[name] = _read_metrics(opened.read(entry, reading.MAX_TABLE_BYTES))
            except (*BAD_ARRAY_HEADER, LookupError, csv.Error) as error:
                raise InputError(
                    f"{archive}: cannot read {entry.name} ({type(error).__name__}: {error})."
                ) from None
    if missing := {"weights.npy", "layout.csv", "metrics.csv.gz"} - contents.keys():
        raise InputError(f"{archive} has no {' or '.join(sorted(missing))}.")
    return contents


def _spill_rows(stream: IO[bytes], rows: Container[int], spill: IO[bytes]) -> tuple[int, dict[int, int]]:
    """Copy `rows` of the .npy file in `stream`. Return its row count, and each copy's offset."""
    npy = np.lib.format
    header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = header(stream)
    if by_column or dtype != "<f4" or shape[1:] != (WEIGHT_COUNT,) or shape[0] > MAX_ROWS:
        raise ValueError(
            f"expected up to {MAX_ROWS:,} float32 rows of {WEIGHT_COUNT}, and found {dtype} {shape}"
        )
    offsets = {}
    for row in range(shape[0]):
        data = stream.read(4 * WEIGHT_COUNT)
        if row in rows:
            offsets[row] = spill.tell()
            spill.write(data)
    return shape[0], offsets


def _keras_to_torch_index(table: bytes) -> np.ndarray:
    """Return the index that turns a row of Keras tensors into this project's order and axes."""
    rows = {row["varname"]: row for row in csv.DictReader(io.StringIO(table.decode("utf-8-sig"), newline=""))}
    parts = []
    for layer in ("conv2d", "conv2d_1", "conv2d_2", "dense"):
        for parameter in ("kernel", "bias"):
            row = rows[f"sequential/{layer}/{parameter}:0"]
            shape = [int(side) for side in re.findall(r"\d+", row["shape"])]
            index = np.arange(WEIGHT_COUNT)[int(row["start_idx"]) : int(row["end_idx"])].reshape(shape)
            parts.append(index.transpose(3, 2, 0, 1) if index.ndim == 4 else index.T)
    if [part.shape for part in parts] != list(small_cnn(1, 32, "relu", 10).tensors().values()):
        raise ValueError("its shapes are not this zoo's")
    return np.concatenate([part.ravel() for part in parts])


def _read_metrics(compressed: bytes) -> tuple[int, dict[int, dict[str, Any]]]:
    """Return how many rows there are, and those of the last epoch by row number."""
    with gzip.open(io.BytesIO(compressed)) as stream:
        table = stream.read(reading.MAX_TABLE_BYTES + 1)
    check_size(len(table), reading.MAX_TABLE_BYTES)
    final, count = {}, 0
    rows = csv.DictReader(io.TextIOWrapper(io.BytesIO(table), "utf-8-sig", newline=""))
    for count, row in enumerate(rows, 1):
        if float(row["step"] or "nan") == LAST_EPOCH:
            final[count - 1] = reading.typed_columns(row, EXTRAS | {"test_accuracy": pa.float64()})
    return count, final
