"""Read what `torch.save` wrote, in its zip format or its legacy one, with NumPy alone."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io import pickles
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS, check_size, inflate
from hiddenprobe.io.pickles import Call
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.state_dicts import finite

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
STORAGE_DTYPES: dict[str, np.dtype] = {
    "torch.FloatStorage": np.dtype("<f4"),
    "torch.DoubleStorage": np.dtype("<f8"),
    "torch.HalfStorage": np.dtype("<f2"),
    "torch.BFloat16Storage": np.dtype("<u2"),  # NumPy has no such type
    "torch.LongStorage": np.dtype("<i8"),
    "torch.IntStorage": np.dtype("<i4"),
    "torch.ShortStorage": np.dtype("<i2"),
    "torch.CharStorage": np.dtype("i1"),
    "torch.ByteStorage": np.dtype("u1"),
    "torch.BoolStorage": np.dtype("?"),
}


@contextmanager
def _corrupt_on_error() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except (*DAMAGED_FILE_ERRORS, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Unreadable("corrupt", f"not a whole PyTorch checkpoint ({str(error)[:120]})") from None


class TorchCheckpoint:
    """A file from `torch.save`, opened without running its pickle.

    `root` is the saved object as plain data. Its tensors are only descriptions until `array` reads them.
    `limit` bounds the unpacked bytes, and also those of all the arrays read.
    """

    def __init__(self, data: bytes, limit: int) -> None:
        self.limit = self.remaining_bytes = limit
        self.read_storage: Callable[[str], bytes]
        with _corrupt_on_error():
            self.root = self._open_zip(data) if data.startswith(b"PK") else self._open_legacy(data)

    def _open_zip(self, data: bytes) -> Any:
        members = {
            info.filename.partition("/")[2]: info for info in zipfile.ZipFile(io.BytesIO(data)).infolist()
        }
        check_size(sum(info.file_size for info in members.values()), self.limit)

        def read(name: str) -> bytes:
            info = members[name]
            # PyTorch can be told to leave checksums out, and then writes zeros.
            crc = info.CRC or None
            sizes = info.compress_size, info.file_size
            return inflate(io.BytesIO(data), info.header_offset, *sizes, info.compress_type, crc)

        if "byteorder" in members and read("byteorder") != b"little":
            raise Unreadable("corrupt", "it was saved on a big-endian machine")
        self.read_storage = lambda key: read(f"data/{key}")
        pickled = read("data.pkl")
        return _load_cached(pickled) if len(pickled) < 2**15 else pickles.load(io.BytesIO(pickled))

    def _open_legacy(self, data: bytes) -> Any:
        stream, references = io.BytesIO(data), list[Any]()
        if pickles.load(stream) != LEGACY_MAGIC:
            raise ValueError("no magic number")
        _, _, root, keys = (pickles.load(stream, references) for _ in range(4))
        item_sizes = {
            _storage_key(reference[2]): STORAGE_DTYPES[reference[1].dotted].itemsize
            for reference in references
            if reference[0] == "storage"
        }
        storages = {
            key: stream.read(int.from_bytes(stream.read(8), "little") * item_sizes[key])
            for key in map(_storage_key, keys)
        }
        self.read_storage = storages.__getitem__
        return root

    def array(self, value: Any) -> np.ndarray:
        """Return the tensor that `value` describes, as float32."""
        with _corrupt_on_error():
            (_, storage_class, key, *_), offset, shape, strides = _tensor_arguments(value)
            if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
                raise ValueError("a tensor's shape is not whole numbers")
            self.remaining_bytes -= 4 * math.prod(shape[:64])
            check_size(self.limit - self.remaining_bytes, self.limit)
            dtype = STORAGE_DTYPES[storage_class.dotted]
            byte_strides = [stride * dtype.itemsize for stride in strides]
            # NumPy checks that the view lies within the buffer.
            values = np.ndarray(
                shape,
                dtype,
                memoryview(self.read_storage(_storage_key(key)) or b"\0")[offset * dtype.itemsize :],
                0,
                byte_strides,
            )
            if storage_class.dotted == "torch.BFloat16Storage":
                return (values.astype(np.uint32) << 16).view(np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                return values.astype(np.float32)

    def weights(self, state: Any, shapes: Mapping[str, Shape]) -> np.ndarray:
        """Return the tensors that `shapes` names in a state dict, flattened and joined in that order."""
        arrays = []
        for name, shape in shapes.items():
            if not is_tensor(as_dict(state).get(name)):
                raise Unreadable("wrong tensors", f"it has no tensor '{name}'")
            arrays.append(self.array(state[name]))
            if arrays[-1].shape != shape:
                raise Unreadable("wrong tensors", f"'{name}' has shape {arrays[-1].shape}, not {shape}")
        return finite(np.concatenate([array.ravel() for array in arrays]))


def as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise Unreadable("wrong tensors", "it holds no state dict")
    return value


def is_tensor(value: Any) -> bool:
    """Return whether an unpickled value describes a tensor."""
    return isinstance(value, Call) and value.name.startswith(
        ("torch._utils._rebuild_", "torch._tensor._rebuild_")
    )


def _tensor_arguments(value: Call) -> Any:
    """Return a tensor's storage reference, offset, shape and strides."""
    if value.name.startswith("torch._utils._rebuild_parameter"):
        value = value.arguments[0]
    wrapped = value.name == "torch._tensor._rebuild_from_type_v2"
    storage, offset, shape, strides, *_ = value.arguments[2] if wrapped else value.arguments
    return storage.arguments, offset, shape, strides


def _storage_key(key: Any) -> str:
    if not isinstance(key, str):
        raise ValueError("a storage has no name")
    return key


@lru_cache(maxsize=16)
def _load_cached(pickled: bytes) -> Any:
    """Load a small pickle once. Networks of one architecture have the same one, and other storages."""
    return pickles.load(io.BytesIO(pickled))
