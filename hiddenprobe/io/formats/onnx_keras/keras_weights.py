"""The tensors in a Keras HDF5 file, layer by layer. Nothing outside the file is ever opened."""

import io
import math
import re
from collections import defaultdict
from itertools import count, takewhile
from typing import Any, NamedTuple

import h5py
import numpy as np

from hiddenprobe.core.errors import Corrupt, Unreadable, WrongTensors, describe_error
from hiddenprobe.io.archives import check_size

# HDF5 would look for any other filter in a plug-in.
BUILT_IN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
NOT_WEIGHTS = re.compile(r"(^|/)(optimizer|_?metrics|_?compile_metrics|seed_generator)/")


class StoredWeights(NamedTuple):
    """Each layer's tensors by name, in the order in which Keras loads them."""

    # Keras 2 has a key for each of the model's own layers, in order. Keras 3 has a path for each layer at
    # any depth, made of class names, such as "layers/sequential/layers/dense_1".
    layers: dict[str, dict[str, np.ndarray]]
    is_keras3_layout: bool
    model_json: str | None


def read_hdf5(data: bytes, limit: int) -> StoredWeights:
    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            _check_string_heaps(data, length_bytes=file.id.get_create_plist().get_sizes()[1])
            return _read(file, limit)
    except Unreadable:
        raise
    except Exception as error:  # h5py maps HDF5's errors to most of Python's
        raise Corrupt(f"it cannot be read as an HDF5 file ({describe_error(error)})") from None


def _check_string_heaps(data: bytes, length_bytes: int) -> None:
    """Refuse a heap of strings whose entries do not add up, since HDF5 can loop forever on one.

    The heap and each entry begin with 16 bytes that hold their size. Entry 0 is the free space.
    """

    def size_at(offset: int) -> int:
        return int.from_bytes(data[offset + 8 : offset + 8 + length_bytes], "little")

    end = 0
    while (start := data.find(b"GCOL\x01", end)) >= 0:
        entry, end = start + 16, start + max(size_at(start), 16)
        while entry + 16 <= end:
            is_free = data[entry : entry + 2] == b"\0\0"
            step = size_at(entry) if is_free else 16 + (size_at(entry) + 7) // 8 * 8
            if not 0 < step <= min(end, len(data)) - entry:
                raise Corrupt("it is an HDF5 file whose heap of strings is damaged")
            entry += step


def _read(file: h5py.File, limit: int) -> StoredWeights:
    paths = _paths(file)
    root = "model_weights/" if "model_weights" in paths else ""
    layer_names = _names(file[root or "/"].attrs, "layer_names")
    locations: dict[str, dict[str, str]] = defaultdict(dict)
    if layer_names:
        for layer in (*layer_names, "top_level_model_weights"):
            if root + layer in paths:
                for name in _names(file[root + layer].attrs, "weight_names"):
                    locations[layer][name] = f"{root}{layer}/{name}"
            elif layer in layer_names:
                raise WrongTensors(f"it lacks the layer '{layer:.60}'")
    else:
        for path in sorted(paths, key=lambda path: (len(path), path)):  # so that 2 comes before 10
            # Keras 2.12 and 2.13 had another name for the group, and wrote backslashes on Windows.
            usual = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
            if (match := re.fullmatch(r"(?:(.*)/)?vars/(\d+)", usual)) and not NOT_WEIGHTS.search(usual):
                locations[match[1] or "vars"][match[2]] = path
    if not locations:
        raise Unreadable("unsupported", "it is an HDF5 file, but holds no weights of a Keras model")

    size = 0
    layers: dict[str, dict[str, np.ndarray]] = {layer: {} for layer in locations}
    for layer, tensors in locations.items():
        for name, path in tensors.items():
            if path not in paths:
                raise WrongTensors(f"it lacks the tensor '{path:.100}'")
            dataset = file[path]
            size += _checked_size(dataset, path)
            check_size(size, limit)
            layers[layer][name] = np.asarray(dataset[()])
    has_kernels = any(tensor.ndim == 4 for tensors in layers.values() for tensor in tensors.values())
    if has_kernels and _texts(file[root or "/"].attrs, "backend") == ["theano"]:
        raise Unreadable("unsupported", "its convolutions are Theano's, which flip their kernels")
    return StoredWeights(layers, not layer_names, "".join(_texts(file.attrs, "model_config")) or None)


def _paths(file: h5py.File) -> set[str]:
    """Return every path in the file. HDF5 enters each group once, so a cycle of hard links is harmless."""
    link_types: dict[bytes, int] = {}
    file.id.links.visit(lambda path, link: link_types.update({path: link.type}), info=True)
    for path, link_type in link_types.items():
        if link_type != h5py.h5l.TYPE_HARD:
            raise Unreadable(
                "unsupported",
                f"it is an HDF5 file whose '{_text(path):.100}' is a link, which is not followed",
            )
    return set(map(_text, link_types))


def _checked_size(dataset: h5py.Dataset, path: str) -> int:
    """Return the bytes that reading a dataset takes, or refuse one that is not safe to read."""
    storage = dataset.id.get_create_plist()
    if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
        raise Unreadable("unsupported", f"'{path:.100}' is stored in another file, which is not opened")
    if any(storage.get_filter(index)[0] not in BUILT_IN_FILTERS for index in range(storage.get_nfilters())):
        raise Unreadable("unsupported", f"'{path:.100}' is compressed by something other than gzip")
    if dataset.dtype.kind not in "fiu":
        raise Unreadable("unsupported", f"'{path:.100}' is of the type {dataset.dtype}, which is not read")
    chunk = storage.get_chunk() if storage.get_layout() == h5py.h5d.CHUNKED else ()
    return 4 * max(math.prod(dataset.shape), math.prod(chunk))


def _names(attributes: h5py.AttributeManager, key: str) -> list[str]:
    """Return a list of names, which Keras splits over `key0`, `key1` and so on when it is long."""
    keys = [key] if key in attributes else takewhile(attributes.__contains__, (f"{key}{n}" for n in count()))
    return [name for part in keys for name in _texts(attributes, part)]


def _texts(attributes: h5py.AttributeManager, key: str) -> list[str]:
    """Return an attribute's strings. No other type is read, since a damaged one can crash HDF5."""
    if key not in attributes or 0 in attributes.get_id(key).shape:
        return []
    if h5py.check_string_dtype(attributes.get_id(key).dtype) is None:
        raise Corrupt(f"its HDF5 attribute '{key}' does not hold text")
    return [_text(value) for value in np.ravel(attributes[key]).tolist()]


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
