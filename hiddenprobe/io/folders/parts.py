"""The files on disk that make up a checkpoint, for keys and for batches."""

import os
import re
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from hiddenprobe.core import buckets
from hiddenprobe.core.storage import Location
from hiddenprobe.io.formats.detection import KERAS_SUFFIXES
from hiddenprobe.networks.model_folders import (
    is_model_folder,
    model_files,
    preprocessor_files,
)
from hiddenprobe.networks.shard_index import is_index, read_index, shards_of

# An ONNX model whose tensors lie in other files is small, and each tensor has a "location" entry.
ONNX_SCANNED_BYTES = 4 * 2**20
ONNX_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff]\x01)")
MAX_JSONS, RELIST_SECONDS = 32, 10  # of a folder in a bucket, among which a Keras model's is looked for


def files_of(checkpoint: Path) -> list[Path]:
    """Return the checkpoint, and the files beside it that are read with it."""
    if is_model_folder(checkpoint):
        return [*model_files(checkpoint), *preprocessor_files(checkpoint)]
    if is_index(checkpoint):
        return [checkpoint, *shards_of(checkpoint)]
    if checkpoint.suffix.lower() == ".onnx" and os.path.isfile(checkpoint):
        status = checkpoint.stat()
        names = _external_data(checkpoint.absolute(), status.st_size, status.st_ctime_ns)
        return [checkpoint, *filter(os.path.isfile, (checkpoint.parent / name for name in names))]
    if checkpoint.suffix.lower() in KERAS_SUFFIXES:
        from hiddenprobe.io.formats.onnx_keras.keras_files import model_json_for

        if model_json := model_json_for(checkpoint):
            return [checkpoint, model_json]
    return [checkpoint]


def local_checkpoint(name: str | Location | Path) -> Path:
    """Return a checkpoint itself, or if it is in a bucket a copy of it, beside copies of its other files."""
    file = buckets.local_file(name)
    if not buckets.is_in_bucket(name) or not file.is_file():
        return file
    folder, others = Location.of(str(name)).parent, []
    if is_index(file):
        others = [shard.relative_to(file.parent).as_posix() for shard in read_index(file)]
    elif file.suffix.lower() == ".onnx":
        others = _external_data(file, file.stat().st_size, file.stat().st_ctime_ns)
    elif file.suffix.lower() in KERAS_SUFFIXES:
        names = _jsons_in(folder, int(time.monotonic() // RELIST_SECONDS))
        own = [each for each in names if each.partition(".")[0] == file.name.partition(".")[0]]
        others = own or names[:MAX_JSONS]
    for other in others:
        buckets.local_file(folder / other)
    return file


@lru_cache(maxsize=16)
def _jsons_in(folder: Location, period: int) -> list[str]:
    names = buckets.listing(folder, recursive=False)
    return sorted(
        name for name in names if name.endswith(".json") and name not in ("trial.json", "build_config.json")
    )


@lru_cache(maxsize=2**16)
def _external_data(model: Path, size: int, changed_at: int) -> list[str]:
    """Return the files within its folder that an ONNX model names. Planning cannot wait to parse it."""
    try:
        with model.open("rb") as stream:
            data = stream.read(min(size, ONNX_SCANNED_BYTES))
    except OSError:
        return []
    names = {
        os.fsdecode(data[match.end() : match.end() + match[1][0]]) for match in ONNX_LOCATION.finditer(data)
    }
    return sorted(name for name in names if not os.path.isabs(name) and ".." not in Path(name).parts)


def without_parts(checkpoints: list[Path]) -> list[Path]:
    """Return `checkpoints` without those that are only a part of another, such as the shards of an index."""
    parts = {checkpoint: files_of(checkpoint)[1:] for checkpoint in checkpoints}
    taken = {part for files in parts.values() for part in files}
    return [checkpoint for checkpoint in checkpoints if checkpoint not in taken or parts[checkpoint]]


def all_files_of(checkpoints: Iterable[Path]) -> list[Path]:
    return [file for checkpoint in checkpoints for file in files_of(checkpoint)]
