"""Rebuild a NumPy array of numbers from its description in a pickle. An array of objects is never built."""

import re
from typing import Any

import numpy as np

from hiddenprobe.core.errors import WrongTensors
from hiddenprobe.io.formats.pickles import Call
from hiddenprobe.io.state_dicts.arrays import ByteBudget, in_held_type

ARRAY_BUILDERS = {
    f"numpy.{core}.{function}"
    for core in ("core", "_core")
    for function in ("multiarray._reconstruct", "numeric._frombuffer")
}


def is_array(value: Any) -> bool:
    return isinstance(value, Call) and value.name in ARRAY_BUILDERS


def array_parts(array: Call) -> tuple[Any, Any, Any, bool]:
    """Return an array's shape, type and bytes as they were pickled, and whether it is in Fortran's order."""
    if array.name.endswith("_reconstruct"):
        shape, dtype, is_fortran, data = array.state[-4:]
        return shape, dtype, data, bool(is_fortran)
    data, dtype, shape, order = array.arguments[:4]
    return shape, dtype, data, order == "F"


def read_array(array: Call, budget: ByteBudget) -> np.ndarray:
    shape, pickled_dtype, data, is_fortran = array_parts(array)
    code, byte_order = pickled_dtype.arguments[0], pickled_dtype.state[1]
    if not re.fullmatch(r"[fciub]\d\d?", code):
        raise WrongTensors("it holds objects or text, not numbers")
    if len(shape) > 64 or not all(type(side) is int and side >= 0 for side in shape):
        raise ValueError("an array's shape is not whole numbers")
    dtype = np.dtype(code).newbyteorder(">" if byte_order == ">" else "<")
    budget.spend(shape, dtype)
    values = np.frombuffer(as_bytes(data), dtype)
    # An array whose axes were permuted is pickled in the order of its memory, with that permutation.
    if len(array.arguments) > 4 and array.arguments[4] is not None:
        return in_held_type(values.reshape(shape).transpose(array.arguments[4]))
    return in_held_type(values.reshape(shape, order="F" if is_fortran else "C"))


def as_bytes(value: Any) -> bytes:
    """Return pickled bytes. Protocols before 3 spell them as Latin-1 text."""
    if isinstance(value, Call) and value.name in ("_codecs.encode", "__builtin__.bytes", "builtins.bytes"):
        value = value.arguments[0] if value.arguments else b""
    if isinstance(value, str):
        return value.encode("latin-1")
    if not isinstance(value, bytes | bytearray):
        raise ValueError("an array has no bytes")
    return bytes(value)
