"""A state dict from any of the files that people save one in, as float32 arrays."""

import io
import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors

from hiddenprobe.core.errors import BAD_ARRAY_HEADER, Unreadable
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS, check_size
from hiddenprobe.io.checkpoints import TorchCheckpoint, as_dict, is_tensor
from hiddenprobe.io.pickles import Call
from hiddenprobe.networks.state_dicts import StateDict, unwrapped_names

T = TypeVar("T")

BATCH_BYTES = 64 * 2**20
MAX_MEMBER_MB = 1024  # the default limit on one checkpoint
STATE_DICT_KEYS = ("state_dict", "model", "model_state_dict")
SAFETENSORS_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "BOOL": "?", "U8": "u1"} | {
    f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)
}


def in_batches(items: Iterable[T], file_of: Callable[[T], Path], max_count: int) -> Iterator[list[T]]:
    """Yield lists of at most `max_count` items, and of fewer when their files are large."""
    batch, size = list[T](), 0
    for item in items:
        batch.append(item)
        size += os.path.getsize(file_of(item)) if os.path.exists(file_of(item)) else 0
        if len(batch) == max_count or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def read_state(file: Path, limit: int) -> StateDict:
    """Read a state dict from a PyTorch, safetensors or `.npz` file, told apart by the content.

    `limit` bounds the bytes of the file, and those of its tensors as float32.
    """
    try:
        if file.exists() and not file.is_file():  # reading a pipe would never end
            raise Unreadable("unreadable", "it is a folder" if file.is_dir() else "it is not a plain file")
        check_size(file.stat().st_size, limit)
        data = file.read_bytes()
    except Unreadable:
        raise
    except (OSError, ValueError) as error:
        raise Unreadable("unreadable", getattr(error, "strerror", None) or str(error)) from None
    if not data:
        raise Unreadable("corrupt", "it is empty")
    if data.startswith(b"version https://git-lfs"):
        raise Unreadable("corrupt", "it is a Git LFS pointer; fetch the file with 'git lfs pull'")
    with np.errstate(over="ignore", invalid="ignore"):
        if data[8:9] == b"{":
            return unwrapped_names(_read_safetensors(data, limit))
        if data.startswith(b"PK") and (arrays := _read_npz(data, limit)) is not None:
            return unwrapped_names(arrays)
    checkpoint = TorchCheckpoint(data, limit)
    return unwrapped_names(
        {str(name): checkpoint.array(tensor) for name, tensor in _find_state_dict(checkpoint.root).items()}
    )


def _find_state_dict(root: Any, depth: int = 0) -> dict[Any, Any]:
    """Return the tensors in `root`, or under one of `STATE_DICT_KEYS`."""
    if isinstance(root, Call) and not is_tensor(root):
        raise Unreadable("wrong tensors", "it holds a whole pickled model; save model.state_dict() instead")
    containers = [
        key
        for key in STATE_DICT_KEYS
        if isinstance(as_dict(root).get(key), dict | Call) and not is_tensor(root[key])
    ]
    with_tensors = [
        key for key in containers if isinstance(root[key], dict) and any(map(is_tensor, root[key].values()))
    ]
    if len(with_tensors) > 1:
        raise Unreadable(
            "wrong tensors", f"both '{with_tensors[0]}' and '{with_tensors[1]}' hold a state dict"
        )
    if containers and depth < len(STATE_DICT_KEYS):
        return _find_state_dict(root[(with_tensors or containers)[0]], depth + 1)
    if nested := [
        str(key)[:40]
        for key, value in root.items()
        if isinstance(value, dict) and any(map(is_tensor, value.values()))
    ]:
        raise Unreadable(
            "wrong tensors",
            f"it has tensors under '{nested[0]}'; only {', '.join(STATE_DICT_KEYS)} are opened",
        )
    if not (tensors := {name: value for name, value in root.items() if is_tensor(value)}):
        raise Unreadable("wrong tensors", "it holds no state dict")
    return tensors


def _read_safetensors(data: bytes, limit: int) -> StateDict:
    try:
        stored = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise Unreadable("corrupt", f"not a whole safetensors file ({str(error)[:120]})") from None
    check_size(4 * sum(math.prod(tensor["shape"]) for _, tensor in stored), limit)
    state = {}
    for name, tensor in stored:
        if tensor["dtype"] not in SAFETENSORS_DTYPES:
            raise Unreadable("wrong tensors", f"'{name}' is of the type {tensor['dtype']}, which is not read")
        values = np.frombuffer(tensor["data"], SAFETENSORS_DTYPES[tensor["dtype"]])
        values = (values.astype(np.uint32) << 16).view(np.float32) if tensor["dtype"] == "BF16" else values
        try:
            state[name] = values.astype(np.float32).reshape(tensor["shape"])
        except ValueError:
            raise Unreadable("corrupt", f"'{name}' has a shape that no array can have") from None
    return state


def _read_npz(data: bytes, limit: int) -> StateDict | None:
    """Return the arrays, or None if the zip file is not an `.npz`."""
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if not all(member.filename.endswith(".npy") for member in members):
            return None
        check_size(sum(member.file_size for member in members), limit)
        state = dict(np.load(io.BytesIO(data), allow_pickle=False))
    except Unreadable:
        raise
    except (*DAMAGED_FILE_ERRORS, *BAD_ARRAY_HEADER, RuntimeError, OSError) as error:
        raise Unreadable("corrupt", f"not a whole zip file of arrays ({str(error)[:120]})") from None
    for name, array in state.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
            raise Unreadable("wrong tensors", f"'{name}' does not hold real numbers")
    check_size(4 * sum(array.size for array in state.values()), limit)
    return {name: array.astype(np.float32) for name, array in state.items()}
