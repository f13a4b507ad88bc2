"""Banks that do not train: drawn, or laid on a grid. Also how any bank is stored."""

import json
import math
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from hiddenprobe.core.errors import InputError, check_version
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.registry import get_family

InputRange = tuple[float, float] | None  # None is [-1, 1]

FORMAT_VERSION = 1
MAX_PROBES = 65_536
CONTRAST = 2  # of smooth images before tanh


def random_bank(
    architecture: Architecture, count: int, seed: int, input_range: InputRange = None, smooth: bool = False
) -> Bank:
    """Draw inputs uniformly from their range, as learned ones are bounded, and token states normally.

    `smooth` draws images as shapes in place of noise. A family may have probes of its own to draw from,
    such as prompts.
    """
    rng, (lowest, highest) = np.random.default_rng(seed), input_range or (-1, 1)
    family = get_family(architecture.family)
    if bank := family.default_bank(architecture, count, rng, (lowest, highest)):
        return bank
    bank = {}
    for name, route in family.probe_routes(architecture, count).items():
        if route.kind == "integers":
            bank[name] = rng.integers(int(route.scale), size=route.shape)
        elif route.kind == "states":
            bank[name] = rng.normal(0, route.scale, route.shape).astype(np.float32)
        elif smooth and len(route.shape) == 4:
            images = (_smooth_images(route.shape, rng) + 1) / 2
            bank[name] = (lowest + (highest - lowest) * images).astype(np.float32)
        else:
            bank[name] = rng.uniform(lowest, highest, route.shape).astype(np.float32)
    return bank


def _smooth_images(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Return (N, C, H, W) in [-1, 1], with as much contrast at every scale, as photographs have.

    Pooling averages white noise away, so that a network answers all such probes alike.
    """
    images, size = 0.5 * rng.normal(size=shape), shape[2:]
    while max(size) > 2:
        size = tuple(math.ceil(side / 2) for side in size)
        coarse = rng.normal(size=(*shape[:2], *size))
        images += _stretch(size[0], shape[2]) @ coarse @ _stretch(size[1], shape[3]).T
    return np.tanh(CONTRAST * images / np.sqrt(np.square(images).mean()))


def _stretch(short: int, long: int) -> np.ndarray:
    """Return the (long, short) matrix that interpolates linearly between the centres of pixels."""
    positions = ((np.arange(long) + 0.5) * short / long - 0.5).clip(0, short - 1)
    return (1 - np.abs(positions[:, None] - np.arange(short))).clip(min=0)


def describe_bank(bank: Bank, kind: str) -> str:
    """Return how many probes there are, and of what sort."""
    noun = {"token_ids": "sequences of token ids", "text": "texts", "sounds": "sounds"}.get(
        next(iter(bank)), "probes"
    )
    return f"{sum(map(len, bank.values()))} {noun} ({kind})"


def grid_side(count: int, axes: int) -> int:
    """Return the points along each axis of the largest grid with at most `count` in all."""
    return math.floor(count ** (1 / axes) + 1e-9)


def grid_bank(architecture: Architecture, count: int, input_range: InputRange = None) -> Bank:
    """Return an even grid over the range on each axis of a vector input. The last axis varies fastest."""
    routes = get_family(architecture.family).probe_routes(architecture, count).values()
    if len(architecture.input_shape) != 1 or any(route.kind != "inputs" for route in routes):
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
