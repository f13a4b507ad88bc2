"""Read what `torch.save` wrote, in its zip form or its older one, with NumPy alone."""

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
from hiddenprobe.io.archives import DAMAGE, check_size, inflate
from hiddenprobe.io.pickles import Call
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.state_dicts import finite

OLD_MAGIC = 0x1950A86A20F9469CFC6C
STORAGES = {
    f"torch.{kind}Storage": np.dtype(dtype)
    for kind, dtype in {
        **{"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2"},
        **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"},
    }.items()
}


@contextmanager
def _corrupt_on_error() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except (*DAMAGE, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Unreadable("corrupt", f"not a whole PyTorch checkpoint ({str(error)[:120]})") from None


class Checkpoint:
    """`root` is the saved object as plain data. Its tensors are descriptions until `array` reads them."""

    def __init__(self, data: bytes, limit: int) -> None:
        self.limit = self.budget = limit
        self.storage: Callable[[str], bytes]
        with _corrupt_on_error():
            self.root = self._open_zip(data) if data.startswith(b"PK") else self._open_old(data)

    def _open_zip(self, data: bytes) -> Any:
        members = {
            info.filename.partition("/")[2]: info for info in zipfile.ZipFile(io.BytesIO(data)).infolist()
        }
        check_size(sum(info.file_size for info in members.values()), self.limit)

        def read(name: str) -> bytes:
            info = members[name]
            # PyTorch can be told to leave checksums out, and then writes zeros.
            place = (
                info.header_offset,
                info.compress_size,
                info.file_size,
                info.compress_type,
                info.CRC or None,
            )
            return inflate(io.BytesIO(data), *place)

        if "byteorder" in members and read("byteorder") != b"little":
            raise Unreadable("corrupt", "it was saved on a big-endian machine")
        self.storage = lambda key: read(f"data/{key}")
        description = read("data.pkl")
        return _shared(description) if len(description) < 2**15 else pickles.load(io.BytesIO(description))

    def _open_old(self, data: bytes) -> Any:
        stream, references = io.BytesIO(data), list[Any]()
        if pickles.load(stream) != OLD_MAGIC:
            raise ValueError("no magic number")
        _, _, root, keys = (pickles.load(stream, references) for _ in range(4))
        widths = {
            _text(each[2]): STORAGES[each[1].dotted].itemsize for each in references if each[0] == "storage"
        }
        stored = {
            key: stream.read(int.from_bytes(stream.read(8), "little") * widths[key])
            for key in map(_text, keys)
        }
        self.storage = stored.__getitem__
        return root

    def array(self, value: Any) -> np.ndarray:
        """The tensor that `value` describes, as float32."""
        with _corrupt_on_error():
            (_, kind, key, *_), offset, shape, strides = _parts(value)
            if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
                raise ValueError("a tensor's shape is not whole numbers")
            self.budget -= 4 * math.prod(shape[:64])
            check_size(self.limit - self.budget, self.limit)
            dtype = STORAGES[kind.dotted]
            steps = [stride * dtype.itemsize for stride in strides]
            # NumPy checks that the view lies within the buffer.
            values = np.ndarray(
                shape,
                dtype,
                memoryview(self.storage(_text(key)) or b"\0")[offset * dtype.itemsize :],
                0,
                steps,
            )
            if kind.dotted == "torch.BFloat16Storage":
                return (values.astype(np.uint32) << 16).view(np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                return values.astype(np.float32)

    def weights(self, state: Any, wanted: Mapping[str, Shape]) -> np.ndarray:
        """The `wanted` tensors of a state dict, end to end."""
        parts = []
        for name, shape in wanted.items():
            if not is_tensor(as_dict(state).get(name)):
                raise Unreadable("wrong tensors", f"it has no tensor '{name}'")
            parts.append(self.array(state[name]))
            if parts[-1].shape != shape:
                raise Unreadable("wrong tensors", f"'{name}' has shape {parts[-1].shape}, not {shape}")
        return finite(np.concatenate([part.ravel() for part in parts]))


def as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise Unreadable("wrong tensors", "it holds no state dict")
    return value


def is_tensor(value: Any) -> bool:
    return isinstance(value, Call) and value.name.startswith(
        ("torch._utils._rebuild_", "torch._tensor._rebuild_")
    )


def _parts(value: Call) -> Any:
    """A tensor's storage reference, offset, shape and strides."""
    if value.name.startswith("torch._utils._rebuild_parameter"):
        value = value.arguments[0]
    wrapped = value.name == "torch._tensor._rebuild_from_type_v2"
    storage, offset, shape, strides, *_ = value.arguments[2] if wrapped else value.arguments
    return storage.arguments, offset, shape, strides


def _text(key: Any) -> str:
    if not isinstance(key, str):
        raise ValueError("a storage has no name")
    return key


@lru_cache(maxsize=16)
def _shared(description: bytes) -> Any:
    """Networks of one architecture differ only in their storages, so a zoo repeats a few descriptions."""
    return pickles.load(io.BytesIO(description))
