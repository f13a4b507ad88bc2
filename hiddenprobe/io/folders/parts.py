"""The files on disk that make up a checkpoint, for keys and for batches."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from hiddenprobe.io.formats.detection import KERAS_SUFFIXES
from hiddenprobe.networks.model_folders import (
    is_model_folder,
    model_files,
    preprocessor_files,
)
from hiddenprobe.networks.shard_index import is_index, shards_of

# An ONNX model whose tensors lie in other files is small, and each tensor has a "location" entry.
ONNX_SCANNED_BYTES = 4 * 2**20
ONNX_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff]\x01)")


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
