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
from hiddenprobe.io.archives import DAMAGE, check_size
from hiddenprobe.io.checkpoints import Checkpoint, as_dict, is_tensor
from hiddenprobe.io.pickles import Call
from hiddenprobe.networks.state_dicts import StateDict, unwrapped_names

T = TypeVar("T")

BATCH_BYTES = 64 * 2**20
MAX_MEMBER_MB = 1024  # the default limit on one checkpoint
WRAPPERS = ("state_dict", "model", "model_state_dict")
SAFETENSORS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "BOOL": "?", "U8": "u1"} | {
    f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)
}


def in_batches(items: Iterable[T], file: Callable[[T], Path], most: int) -> Iterator[list[T]]:
    """At most `most` checkpoints at a time, and fewer when they are large."""
    batch, size = list[T](), 0
    for item in items:
        batch.append(item)
        size += os.path.getsize(file(item)) if os.path.exists(file(item)) else 0
        if len(batch) == most or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def read_state(file: Path, limit: int) -> StateDict:
    """The format is told by the content. `limit` bounds the file's bytes, and its tensors' as float32."""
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
            return unwrapped_names(_safetensors(data, limit))
        if data.startswith(b"PK") and (arrays := _npz(data, limit)) is not None:
            return unwrapped_names(arrays)
    checkpoint = Checkpoint(data, limit)
    return unwrapped_names(
        {str(name): checkpoint.array(each) for name, each in _tensors(checkpoint.root).items()}
    )


def _tensors(root: Any, depth: int = 0) -> dict[Any, Any]:
    if isinstance(root, Call) and not is_tensor(root):
        raise Unreadable("wrong tensors", "it holds a whole pickled model; save model.state_dict() instead")
    inner = [
        key
        for key in WRAPPERS
        if isinstance(as_dict(root).get(key), dict | Call) and not is_tensor(root[key])
    ]
    holding = [
        key for key in inner if isinstance(root[key], dict) and any(map(is_tensor, root[key].values()))
    ]
    if len(holding) > 1:
        raise Unreadable("wrong tensors", f"both '{holding[0]}' and '{holding[1]}' hold a state dict")
    if inner and depth < len(WRAPPERS):
        return _tensors(root[(holding or inner)[0]], depth + 1)
    if nested := [
        str(key)[:40]
        for key, each in root.items()
        if isinstance(each, dict) and any(map(is_tensor, each.values()))
    ]:
        raise Unreadable(
            "wrong tensors", f"it has tensors under '{nested[0]}'; only {', '.join(WRAPPERS)} are opened"
        )
    if not (tensors := {name: each for name, each in root.items() if is_tensor(each)}):
        raise Unreadable("wrong tensors", "it holds no state dict")
    return tensors


def _safetensors(data: bytes, limit: int) -> StateDict:
    try:
        stored = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise Unreadable("corrupt", f"not a whole safetensors file ({str(error)[:120]})") from None
    check_size(4 * sum(math.prod(each["shape"]) for _, each in stored), limit)
    state = {}
    for name, each in stored:
        if each["dtype"] not in SAFETENSORS:
            raise Unreadable("wrong tensors", f"'{name}' is of the type {each['dtype']}, which is not read")
        values = np.frombuffer(each["data"], SAFETENSORS[each["dtype"]])
        values = (values.astype(np.uint32) << 16).view(np.float32) if each["dtype"] == "BF16" else values
        try:
            state[name] = values.astype(np.float32).reshape(each["shape"])
        except ValueError:
            raise Unreadable("corrupt", f"'{name}' has a shape that no array can have") from None
    return state


def _npz(data: bytes, limit: int) -> StateDict | None:
    """None if the zip file is of another kind."""
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if not all(member.filename.endswith(".npy") for member in members):
            return None
        check_size(sum(member.file_size for member in members), limit)
        state = dict(np.load(io.BytesIO(data), allow_pickle=False))
    except Unreadable:
        raise
    except (*DAMAGE, *BAD_ARRAY_HEADER, RuntimeError, OSError) as error:
        raise Unreadable("corrupt", f"not a whole zip file of arrays ({str(error)[:120]})") from None
    for name, each in state.items():
        if not isinstance(each, np.ndarray) or each.dtype.kind not in "fiub":
            raise Unreadable("wrong tensors", f"'{name}' does not hold real numbers")
    check_size(4 * sum(each.size for each in state.values()), limit)
    return {name: each.astype(np.float32) for name, each in state.items()}
