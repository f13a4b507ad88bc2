"""Banks that do not train: drawn, laid on a grid, or read from a file."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from hiddenprobe.core.errors import BAD_ARRAY_HEADER, InputError, check_version
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.registry import get_family

Bank = dict[str, np.ndarray]
InputRange = tuple[float, float] | None  # None is [-1, 1]

FORMAT_VERSION = 1
MAX_PROBES = 65_536
MAX_FILE_BYTES = 2**30


def random_bank(architecture: Architecture, count: int, seed: int, input_range: InputRange = None) -> Bank:
    """Draw inputs uniformly from their range, as learned ones are bounded, and token states normally."""
    rng, (lowest, highest) = np.random.default_rng(seed), input_range or (-1, 1)
    bank = {}
    for name, route in get_family(architecture.family).probe_routes(architecture, count).items():
        probes = (
            rng.normal(size=route.shape)
            if route.kind == "states"
            else rng.uniform(lowest, highest, route.shape)
        )
        bank[name] = probes.astype(np.float32)
    return bank


def grid_side(count: int, axes: int) -> int:
    """Return the points along each axis of the largest grid with at most `count` in all."""
    return math.floor(count ** (1 / axes) + 1e-9)


def grid_bank(architecture: Architecture, count: int, input_range: InputRange = None) -> Bank:
    """Return an even grid over the range on each axis of a vector input. The last axis varies fastest."""
    if len(architecture.input_shape) != 1:
        raise InputError(
            f"probes.kind: a grid needs vector inputs, but these networks take {architecture.input_shape}. "
            "Use 'random', 'learned' or 'file'."
        )
    (axes,) = architecture.input_shape
    side = grid_side(count, axes)
    if side**axes != count:
        raise InputError(
            f"probes.count: {count} points make no grid over {axes} axes; try {max(2, side) ** axes}."
        )
    lowest, highest = input_range or (-1, 1)
    points = np.meshgrid(*[np.linspace(lowest, highest, side, dtype=np.float32)] * axes, indexing="ij")
    return {"input": np.stack(points, -1).reshape(count, axes)}


def read_probes(file: Path) -> np.ndarray:
    """Read a user's `.npy` file as float32, without unpickling anything."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        probes = np.lib.format.open_memmap(file, mode="r")
        if 4 * probes.size > MAX_FILE_BYTES:
            raise ValueError(f"as float32 it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    except (*BAD_ARRAY_HEADER, OSError, EOFError) as error:
        raise InputError(f"probes.file: cannot read {file} as a .npy array of numbers: {error}") from None
    if probes.dtype.kind not in "fiu" or probes.ndim < 2 or not probes.size or len(probes) > MAX_PROBES:
        raise InputError(
            f"probes.file: {file} must hold 1 to {MAX_PROBES:,} probes as real numbers, one probe along the "
            f"first axis, but it is {probes.dtype} of shape {probes.shape}."
        )
    with np.errstate(over="ignore"):
        values = np.array(probes, np.float32, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"probes.file: {file} holds values that are not finite.")
    return values


def file_bank(architecture: Architecture, file: Path) -> Bank:
    """Return the probes in a `.npy` file, on the route that takes their shape."""
    probes = read_probes(file)
    route = get_family(architecture.family).route_for(architecture, probes.shape[1:])
    if route is None:
        expected = ", ".join(map(str, architecture.input_shape))
        raise InputError(
            f"probes.file: {file} has shape {probes.shape}, but these networks take (N, {expected})."
        )
    return {route: probes}


def to_bytes(bank: Mapping[str, np.ndarray]) -> bytes:
    """Encode a bank as safetensors, keeping the order of its routes."""
    # One metadata entry, because safetensors writes several in an order that varies.
    header = json.dumps({"version": FORMAT_VERSION, "routes": list(bank)})
    routes = {name: np.ascontiguousarray(route) for name, route in bank.items()}
    return safetensors.numpy.save(routes, {"hiddenprobe": header})


def from_bytes(data: bytes) -> Bank:
    length = int.from_bytes(data[:8], "little")
    header = json.loads(json.loads(data[8 : 8 + length])["__metadata__"]["hiddenprobe"])
    check_version("the probe bank", header["version"], FORMAT_VERSION)
    routes = safetensors.numpy.load(data)
    return {name: routes[name].copy() for name in header["routes"]}
