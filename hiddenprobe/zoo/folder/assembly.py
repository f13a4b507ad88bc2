"""A state dict and a blueprint become an architecture and its flat weights. Every tensor finds a place."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hiddenprobe.errors import InputError
from hiddenprobe.networks.architectures import FAMILIES, Architecture
from hiddenprobe.settings import parse
from hiddenprobe.zoo.files import Unreadable
from hiddenprobe.zoo.files.checkpoints import finite
from hiddenprobe.zoo.files.states import State, unwrapped_names
from hiddenprobe.zoo.folder.blueprint import Blueprint
from hiddenprobe.zoo.folder.order import Run, possible_orders

Assembled = tuple[Architecture, list[np.ndarray]]
SHAPES = {
    "mlp": "two or more dense layers",
    "cnn": "square convolutions, a mean over space and one dense layer",
}


def assemble(state: State, blueprint: Blueprint) -> tuple[Architecture, np.ndarray]:
    if not state:
        raise Unreadable("wrong tensors", "it holds no tensors")
    architecture, tensors = ASSEMBLERS[blueprint.family](state, blueprint)
    return architecture, finite(np.concatenate([each.ravel() for each in tensors]))


def _some(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:4]) + (
        f" and {len(names) - 4} more" if len(names) > 4 else ""
    )


def _not_plain(what: str, family: str) -> Unreadable:
    advice = f"The family {family} is {SHAPES[family]}; for any other network use 'family: module'"
    return Unreadable("wrong tensors", f"{what}. {advice}")


def _layers(state: State, blueprint: Blueprint) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each layer's weight and bias, from the input to the output."""
    family, found = blueprint.family, defaultdict[str, State](dict)
    for name, tensor in state.items():
        layer, _, role = name.rpartition(".")
        found[layer][role] = tensor

    def placed(layer: str, role: str) -> bool:
        shape = found[layer].get("weight", np.empty(0)).shape
        plain = 0 not in shape and (
            len(shape) == 2 or (family == "cnn" and len(shape) == 4 and shape[2] == shape[3])
        )
        return plain and (role == "weight" or (role == "bias" and found[layer][role].shape == shape[:1]))

    if strays := sorted(name for name in state if not placed(*name.rpartition(".")[::2])):
        raise _not_plain(f"there is no place for {_some(strays)}", family)

    def run(name: str) -> Run:
        outputs, inputs, *kernel = found[name]["weight"].shape
        return Run((name,), inputs, outputs if kernel or family == "mlp" else "the end")

    names = _in_order({name: run(name) for name in sorted(found)}, blueprint)
    weights = [found[name]["weight"] for name in names]
    if len(names) < 2 or weights[-1].ndim != 2:
        raise _not_plain(f"its layers are {_some(names)}", family)
    biases = [found[name].get("bias", np.zeros(len(found[name]["weight"]), np.float32)) for name in names]
    return list(zip(weights, biases, strict=True))


def _in_order(runs: dict[str, Run], blueprint: Blueprint) -> Sequence[str]:
    if order := blueprint.order:
        if sorted(order) != list(runs):
            raise Unreadable("wrong settings", f"'order' must list exactly its layers: {', '.join(runs)}")
        for first, second in pairwise(order):
            if runs[first].leaves != runs[second].enters:
                raise _not_plain(f"'{second}' does not take what '{first}' gives", blueprint.family)
        return order
    orders = possible_orders(tuple(runs.values()))
    if len(orders) > 1 and (shape := blueprint.input_shape):
        inputs = shape[0] if blueprint.family == "cnn" else math.prod(shape)
        orders = [each for each in orders if each.enters == inputs] or orders
    if not orders:
        what = f"the shapes of {_some(list(runs))} do not follow one another"
        raise _not_plain(f"{what} (if only the names mislead, set 'order')", blueprint.family)
    if len(orders) > 1:
        choices = " or ".join(f"[{', '.join(each.names)}]" for each in orders[:2])
        raise Unreadable(
            "wrong settings", f"its layers could run as {choices}. Say which in the setting 'order'"
        )
    return orders[0].names


def _for_each(blueprint: Blueprint, key: str, count: int) -> Sequence[Any]:
    values = getattr(blueprint, key) or (None,)
    if len(values) not in (1, count):
        raise Unreadable("wrong settings", f"'{key}' has {len(values)} values, for {count} hidden layers")
    return values * (count // len(values))


def _plain(state: State, blueprint: Blueprint) -> Assembled:
    pairs = _layers(state, blueprint)
    shapes = [weight.shape for weight, _ in pairs[:-1]]
    layers: list[dict[str, Any]] = [{"width": shape[0]} for shape in shapes]
    fields: dict[str, Any] = {"layers": layers, "outputs": len(pairs[-1][1])}
    keys, shape = ["activation"], blueprint.input_shape or shapes[0][1:]
    if blueprint.family == "cnn":
        keys += ["stride", "padding", "residual"]
    else:
        shape = (math.prod(shape),)
        fields |= blueprint.model_dump(include={"frequency", "output_shift"}, exclude_none=True)
    if shape[0] != shapes[0][1]:
        raise Unreadable(
            "wrong input", f"its first layer takes {shapes[0][1]} inputs, where input_shape has {shape[0]}"
        )
    for key in keys:
        for layer, value in zip(layers, _for_each(blueprint, key, len(layers)), strict=True):
            layer[key] = value
    for layer, (*_, side) in zip(layers, shapes, strict=True) if blueprint.family == "cnn" else ():
        if layer["padding"] == "same" and side % 2 == 0:
            raise _not_plain(f"'same' pads a kernel of {side} unevenly", "cnn")
        layer |= {
            "kernel": side,
            "padding": {"same": side // 2, "valid": 0}.get(layer["padding"], layer["padding"]),
        }
    try:
        architecture = parse(FAMILIES[blueprint.family], fields | {"input_shape": shape})
    except InputError as error:
        raise Unreadable("wrong settings", str(error).rstrip(".")) from None
    return architecture, [tensor for pair in pairs for tensor in pair]


def _module(state: State, blueprint: Blueprint) -> Assembled:
    from hiddenprobe.networks import templates

    assert blueprint.factory
    assert blueprint.input_shape
    made = blueprint.factory, json.dumps(blueprint.arguments or {}, sort_keys=True)
    module = templates.describe(*made, blueprint.input_shape, blueprint.layers)
    shapes = unwrapped_names(module.tensors())
    state = {name: each for name, each in state.items() if each.size and not name.endswith(templates.COUNTER)}
    # A trainer such as Lightning's holds the model as an attribute, whose name then leads every tensor's.
    lead = next(iter(state), "").split(".")[:-1]
    prefixes = ("".join(f"{part}." for part in lead[:end]) for end in range(len(lead) + 1))
    prefix = max(prefixes, key=lambda each: sum(each + name in state for name in shapes))
    if strays := sorted(state.keys() - {prefix + name for name in shapes}):
        raise Unreadable("wrong tensors", f"{module.factory} has no place for {_some(strays)}")
    state = {name.removeprefix(prefix): each for name, each in state.items()}
    if shapes.keys() - state.keys():  # safetensors keeps only one name of a tied tensor
        own = unwrapped_names(templates.on_cpu(*made).state_dict(keep_vars=True))
        kept = {id(own[name]): each for name, each in state.items()}
        state = {name: kept[id(own[name])] for name in shapes if id(own[name]) in kept}
    return module, _exactly(state, shapes)


def _transformer(state: State, blueprint: Blueprint) -> Assembled:
    from hiddenprobe.zoo.published.transformers import NETWORKS, stored_tensors

    network = NETWORKS["mnist" if "embedding.conv1.weight" in state else "agnews"]
    shapes = stored_tensors(network)
    # The text zoo's word embedding lies before the point at which probes enter.
    if strays := sorted(name for name in state.keys() - shapes.keys() if not name.startswith("embedding.")):
        raise Unreadable(
            "wrong tensors", f"the Small Transformer Zoo's network has no place for {_some(strays)}"
        )
    return network, _exactly(state, shapes)


def _exactly(state: State, shapes: dict[str, tuple[int, ...]]) -> list[np.ndarray]:
    if absent := [name for name in shapes if name not in state]:
        raise Unreadable("wrong tensors", f"it lacks {_some(absent)}")
    for name, shape in shapes.items():
        if state[name].shape != shape:
            raise Unreadable("wrong tensors", f"'{name}' has shape {state[name].shape}, not {shape}")
    return [state[name] for name in shapes]


ASSEMBLERS: dict[str, Callable[[State, Blueprint], Assembled]] = {
    "mlp": _plain,
    "cnn": _plain,
    "module": _module,
    "transformer": _transformer,
}
