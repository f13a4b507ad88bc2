"""Read a Keras file as a network of the mlp or the cnn family. Neither Keras nor any stored code is run."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hiddenprobe.core.errors import Corrupt, Unreadable, describe_error
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS, check_size, inflate
from hiddenprobe.io.formats.onnx_keras.keras_json import model_json_for, own_jsons
from hiddenprobe.io.state_dicts.contents import CheckpointContents

__all__ = ["model_json_for", "read_keras", "read_keras_weights"]

EXPORT = ". Export it with `model.export(FILE, format='onnx')`, for the family onnx"


def read_keras(file: Path, data: bytes, limit: int) -> CheckpointContents:
    """Read `data`, an HDF5 file or a `.keras` archive. Bare weights use the JSON beside `file`, if any.

    `limit` bounds the bytes of the file, and those of its tensors as float32.
    """
    check_size(len(data), limit)
    with _as_unreadable():
        return _read(file, data, limit)


def read_keras_weights(model_json: bytes, data: bytes, limit: int) -> CheckpointContents:
    """Read an HDF5 file of weights that lies in no folder, given its model's JSON."""
    from hiddenprobe.io.formats.onnx_keras.keras_models import model_contents
    from hiddenprobe.io.formats.onnx_keras.keras_weights import read_hdf5

    with _as_unreadable():
        return model_contents(json.loads(model_json), read_hdf5(data, limit), limit)


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # weights that are not finite are refused when they are loaded
            yield
    except Unreadable as error:
        if error.reason == "unsupported":
            error.detail += EXPORT
        raise
    except Exception as error:  # any part of a model's JSON may hold anything
        raise Unreadable(
            "unreadable", f"its Keras model cannot be followed ({describe_error(error)}){EXPORT}"
        ) from None


def _read(file: Path, data: bytes, limit: int) -> CheckpointContents:
    from hiddenprobe.io.formats.onnx_keras.keras_bare_weights import bare_weights
    from hiddenprobe.io.formats.onnx_keras.keras_models import model_contents
    from hiddenprobe.io.formats.onnx_keras.keras_weights import read_hdf5

    model_json = None
    if data.startswith(b"PK"):
        model_json, data = _unzip(data, limit)
    stored = read_hdf5(data, limit)
    if text := model_json or stored.model_json:
        return model_contents(json.loads(text), stored, limit)
    beside = model_json_for(file)
    if beside is None:
        return bare_weights(stored, limit)
    try:
        contents = model_contents(json.loads(beside.read_bytes()), stored, limit)
    except Unreadable as error:
        raise Unreadable(error.reason, f"by the architecture in {beside.name}, {error.detail}") from None
    source = "the JSON file of the same name" if beside in own_jsons(file) else beside.name
    return contents._replace(warnings=(f"its architecture was taken from {source}", *contents.warnings))


def _unzip(data: bytes, limit: int) -> tuple[bytes, bytes]:
    """Return the model's JSON and its HDF5 weights."""
    stream = io.BytesIO(data)
    try:
        members = {member.filename: member for member in zipfile.ZipFile(stream).infolist()}
        wanted = []
        for name in ("config.json", "model.weights.h5"):
            if name not in members:
                raise Unreadable("unsupported", f"it is a zip file without the '{name}' of a Keras model")
            wanted.append(members[name])
        check_size(sum(member.file_size for member in wanted), limit)
        model_json, weights = (
            inflate(
                stream, part.header_offset, part.compress_size, part.file_size, part.compress_type, part.CRC
            )
            for part in wanted
        )
    except DAMAGED_FILE_ERRORS as error:
        raise Corrupt(f"it cannot be read as a Keras archive ({describe_error(error)})") from None
    return model_json, weights
