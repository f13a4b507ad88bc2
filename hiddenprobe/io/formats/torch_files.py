"""Read what `torch.save`, `torch.jit.save` or `pickle.dump` wrote, with NumPy alone."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from hiddenprobe.core.errors import Corrupt, Unreadable, WrongTensors
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS, check_size, inflate
from hiddenprobe.io.formats import pickles
from hiddenprobe.io.formats.pickled_arrays import as_bytes
from hiddenprobe.io.formats.pickles import Call
from hiddenprobe.io.state_dicts.arrays import ByteBudget, from_bfloat16, in_held_type
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.state_dicts import finite

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# By the class of a tensor's storage. A type that has no such class is named beside an untyped storage.
STORAGE_DTYPES: dict[str, np.dtype] = {
    "torch.FloatStorage": np.dtype("<f4"),
    "torch.DoubleStorage": np.dtype("<f8"),
    "torch.HalfStorage": np.dtype("<f2"),
    "torch.BFloat16Storage": np.dtype("<u2"),  # NumPy has no such type
    "torch.ComplexFloatStorage": np.dtype("<c8"),
    "torch.ComplexDoubleStorage": np.dtype("<c16"),
    "torch.LongStorage": np.dtype("<i8"),
    "torch.IntStorage": np.dtype("<i4"),
    "torch.ShortStorage": np.dtype("<i2"),
    "torch.CharStorage": np.dtype("i1"),
    "torch.ByteStorage": np.dtype("u1"),
    "torch.BoolStorage": np.dtype("?"),
    "torch.storage.UntypedStorage": np.dtype("u1"),
    "torch.uint16": np.dtype("<u2"),
    "torch.uint32": np.dtype("<u4"),
    "torch.uint64": np.dtype("<u8"),
}
UNREAD_TENSORS = {
    "torch._utils._rebuild_sparse_tensor": "sparse",
    "torch._utils._rebuild_qtensor": "quantised",
    "torch._utils._rebuild_nested_tensor": "nested",
    "torch._utils._rebuild_meta_tensor_no_storage": "on the meta device",
    "torch._utils._rebuild_wrapper_subclass": "of a subclass that wraps other tensors",
}


@contextmanager
def corrupt_on_error() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except (*DAMAGED_FILE_ERRORS, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Corrupt(f"not a whole PyTorch checkpoint ({str(error)[:120]})") from None


class TorchCheckpoint:
    """A file from `torch.save`, or a plain pickle, opened without running its pickle.

    `root` is the saved object as plain data. Its tensors are only descriptions until `array` reads them.
    `limit` bounds the unpacked bytes, and also those of all the arrays read. Given the path of a zip file in
    place of its bytes, it holds no more than one tensor's storage at a time.
    """

    def __init__(self, data: bytes | Path, limit: int) -> None:
        self.limit, self.budget = limit, ByteBudget(limit)
        self.read_storage: Callable[[str], bytes]
        self.scripts: dict[str, bytes] = {}  # the source files of a TorchScript archive, by path
        self._inner_files: dict[int, TorchCheckpoint] = {}
        self._inner_bytes = ByteBudget(limit)
        with corrupt_on_error():
            if isinstance(data, Path):
                self.root = self._open_zip(lambda: data.open("rb"), kept_storages=1)
            elif data.startswith(b"PK"):
                self.root = self._open_zip(partial(io.BytesIO, data), kept_storages=None)
            else:
                self.root = self._open_legacy(data)

    def _open_zip(self, open_file: Callable[[], IO[bytes]], kept_storages: int | None) -> Any:
        with open_file() as file:
            members = {info.filename.partition("/")[2]: info for info in zipfile.ZipFile(file).infolist()}
        check_size(sum(info.file_size for info in members.values()), self.limit)

        def read(name: str) -> bytes:
            info = members[name]
            # PyTorch can be told to leave checksums out, and then writes zeros.
            crc = info.CRC or None
            sizes = info.compress_size, info.file_size
            with open_file() as file:
                return inflate(file, info.header_offset, *sizes, info.compress_type, crc)

        if "byteorder" in members and read("byteorder") != b"little":
            raise Unreadable("other format", "it was saved on a big-endian machine")
        self.read_storage = lru_cache(kept_storages)(lambda key: read(f"data/{key}"))
        self.scripts = {
            name: read(name) for name in members if name.startswith("code/") and name.endswith(".py")
        }
        pickled = read("data.pkl")
        return _load_cached(pickled) if len(pickled) < 2**15 else pickles.load(io.BytesIO(pickled))

    def _open_legacy(self, data: bytes) -> Any:
        stream, references = io.BytesIO(data), list[Any]()
        if (first := pickles.load(stream)) != LEGACY_MAGIC:
            return first  # a plain pickle
        _, _, root, keys = (pickles.load(stream, references) for _ in range(4))
        item_sizes = {
            _storage_key(reference[2]): _dtype(reference[1].dotted).itemsize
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
        """Return the tensor that `value` describes, in the type that a `StateDict` holds."""
        with corrupt_on_error():
            storage, offset, shape, strides, *more = tensor_arguments(value)
            if len(shape) > 64 or not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides[:64])):
                raise ValueError("a tensor's shape is not whole numbers")
            type_name, stored = self._storage(storage)
            # After `requires_grad` and the hooks may come a type, and then flags such as "conj".
            flags = {}
            for argument in more[2:4]:
                if isinstance(argument, dict):
                    flags = argument
                elif isinstance(argument, pickles.GlobalName):
                    type_name = argument.dotted
            dtype = _dtype(type_name)
            self.budget.spend(shape, dtype)
            byte_strides = [stride * dtype.itemsize for stride in strides]
            # NumPy checks that the view lies within the buffer.
            buffer = memoryview(stored or b"\0")[offset * dtype.itemsize :]
            values = np.ndarray(shape, dtype, buffer, 0, byte_strides)
            values = from_bfloat16(values) if "BFloat16" in type_name else in_held_type(values)
            if flags.get("conj"):
                np.conjugate(values, out=values)
            if flags.get("neg"):
                np.negative(values, out=values)
            return values

    def _storage(self, storage: Call) -> tuple[str, bytes]:
        """Return a storage's class and bytes. `pickle.dump` writes each as a legacy file of its own."""
        owner = self
        if storage.name == "torch.storage._load_from_bytes":
            data = storage.arguments[0]
            if id(data) not in self._inner_files:
                if (inner := as_bytes(data)).startswith(b"PK"):
                    raise ValueError("a storage is a zip file")
                self._inner_bytes.spend([len(inner) // 4], np.dtype("f4"))
                self._inner_files[id(data)] = TorchCheckpoint(inner, self.limit)
            owner = self._inner_files[id(data)]
            storage = owner.root
        _, storage_class, key = storage.arguments[:3]
        return storage_class.dotted, owner.read_storage(_storage_key(key))

    def weights(self, state: Any, shapes: Mapping[str, Shape]) -> np.ndarray:
        """Return the tensors that `shapes` names in a state dict, as one float32 vector in that order."""
        arrays = []
        for name, shape in shapes.items():
            if not is_tensor(as_dict(state).get(name)):
                raise WrongTensors(f"it has no tensor '{name}'")
            arrays.append(self.array(state[name]))
            if arrays[-1].dtype.kind == "c":
                raise WrongTensors(f"'{name}' holds complex numbers")
            if arrays[-1].shape != shape:
                raise WrongTensors(f"'{name}' has shape {arrays[-1].shape}, not {shape}")
        return finite(np.concatenate([array.ravel() for array in arrays], dtype=np.float32))


def as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise WrongTensors("it holds no state dict")
    return value


def is_tensor(value: Any) -> bool:
    """Return whether an unpickled value describes a tensor."""
    return isinstance(value, Call) and value.name.startswith(
        ("torch._utils._rebuild_", "torch._tensor._rebuild_")
    )


def tensor_arguments(value: Call) -> Any:
    """Return a tensor's storage, offset, shape and strides, and the few arguments that follow them."""
    if value.name.startswith(
        ("torch._utils._rebuild_parameter", "torch._utils._rebuild_device_tensor_from_cpu")
    ):
        value = value.arguments[0]
    name, arguments = value.name, value.arguments
    if name == "torch._tensor._rebuild_from_type_v2":
        name, arguments = arguments[0].dotted, arguments[2]
    if name in UNREAD_TENSORS:
        raise WrongTensors(f"a tensor that is {UNREAD_TENSORS[name]} is not read")
    return arguments[:8]


def _dtype(type_name: str) -> np.dtype:
    name = type_name.replace("torch.cuda.", "torch.")
    if name not in STORAGE_DTYPES:
        raise WrongTensors(f"the type {name!a:.60} is not read")
    return STORAGE_DTYPES[name]


def _storage_key(key: Any) -> str:
    if not isinstance(key, str):
        raise ValueError("a storage has no name")
    return key


@lru_cache(maxsize=16)
def _load_cached(pickled: bytes) -> Any:
    """Load a small pickle once. Networks of one architecture have the same one, and other storages."""
    return pickles.load(io.BytesIO(pickled))
