"""Open the formats that hold only named arrays: safetensors, `.npz`, and the weights in a `.pt2` archive."""

import io
import json
import zipfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import safetensors

from hiddenprobe.core.errors import BAD_ARRAY_HEADER, Corrupt, Unreadable, WrongTensors
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS, check_size
from hiddenprobe.io.state_dicts.arrays import ByteBudget, LazyTensor, from_bfloat16, in_held_type
from hiddenprobe.io.state_dicts.saved_objects import LazyTensors

SAFETENSORS_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "C64": "<c8", "BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}
EXPORTED_WEIGHTS = "/data/weights/model_weights_config.json"
# By the numbers that `torch.export` gives them.
EXPORTED_DTYPES = {
    1: "U8",
    2: "I8",
    3: "I16",
    4: "I32",
    5: "I64",
    6: "F16",
    7: "F32",
    8: "F64",
    10: "C64",
    12: "BOOL",
    13: "BF16",
}


def open_safetensors(data: bytes, limit: int) -> LazyTensors:
    try:
        stored = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise Corrupt(f"not a whole safetensors file ({str(error)[:120]})") from None
    budget = ByteBudget(limit)
    return {
        name: LazyTensor(len(tensor["shape"]), partial(_read_safetensor, tensor, budget))
        for name, tensor in sorted(stored, key=lambda pair: pair[0])
    }


def _read_safetensor(tensor: Mapping[str, Any], budget: ByteBudget) -> np.ndarray:
    if tensor["dtype"] not in SAFETENSORS_DTYPES:
        raise WrongTensors(f"the type {tensor['dtype']} is not read")
    values = np.frombuffer(tensor["data"], SAFETENSORS_DTYPES[tensor["dtype"]])
    budget.spend(values.shape, values.dtype)
    values = from_bfloat16(values) if tensor["dtype"] == "BF16" else in_held_type(values)
    try:
        return values.reshape(tensor["shape"])
    except ValueError:
        raise Corrupt("a tensor has a shape that no array can have") from None


def open_npz(archive: zipfile.ZipFile, limit: int) -> LazyTensors:
    check_size(sum(member.file_size for member in archive.infolist()), limit)
    budget = ByteBudget(limit)
    # The axes only serve to choose among several state dicts, so no header is read to count them.
    return {
        name.removesuffix(".npy"): LazyTensor(2, partial(_read_npy, archive, name, budget))
        for name in archive.namelist()
    }


def _read_npy(archive: zipfile.ZipFile, name: str, budget: ByteBudget) -> np.ndarray:
    try:
        with archive.open(name) as member:
            stream = io.BytesIO(member.read(archive.getinfo(name).file_size))
        values = np.lib.format.read_array(stream, allow_pickle=False)
    except (*DAMAGED_FILE_ERRORS, *BAD_ARRAY_HEADER, RuntimeError, OSError) as error:
        if "allow_pickle" in str(error):
            raise WrongTensors("it holds pickled objects, not numbers") from None
        raise Corrupt(f"not a whole zip file of arrays ({str(error)[:120]})") from None
    budget.spend(values.shape, values.dtype)
    return in_held_type(values)


def open_exported(archive: zipfile.ZipFile, index: str, limit: int) -> LazyTensors:
    """Open the parameters and buffers in an archive of `torch.export`, as MLflow saves a model."""
    check_size(sum(member.file_size for member in archive.infolist()), limit)
    budget, tensors = ByteBudget(limit), LazyTensors()
    try:
        for name, entry in json.loads(archive.read(index))["config"].items():
            meta = entry["tensor_meta"]
            if entry["use_pickle"] or meta["dtype"] not in EXPORTED_DTYPES:
                raise WrongTensors(f"the type of {name!a:.60} is not read")
            shape, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
            kind = EXPORTED_DTYPES[meta["dtype"]]
            dtype, data = (
                np.dtype(SAFETENSORS_DTYPES[kind]),
                archive.read(f"{index.rpartition('/')[0]}/{entry['path_name']}"),
            )
            budget.spend(tuple(shape), dtype)
            start = meta["storage_offset"]["as_int"] * dtype.itemsize
            values = np.ndarray(shape, dtype, data, start, [step * dtype.itemsize for step in strides]).copy()
            values = from_bfloat16(values) if kind == "BF16" else in_held_type(values)
            tensors[name] = LazyTensor(values.ndim, values.view)
    except Unreadable:
        raise
    except (*DAMAGED_FILE_ERRORS, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise Corrupt(f"not a whole archive of torch.export ({str(error)[:120]})") from None
    return tensors
