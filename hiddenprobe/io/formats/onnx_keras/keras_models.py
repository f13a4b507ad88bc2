"""Follow a Keras model's JSON from its input to its output, giving each layer its stored weights."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from hiddenprobe.core.errors import Unreadable, WrongTensors, describe_error
from hiddenprobe.io.formats.onnx_keras.chain_contents import contents_of
from hiddenprobe.io.formats.onnx_keras.chain_operations import add_residual
from hiddenprobe.io.formats.onnx_keras.keras_json import MODEL_CLASSES
from hiddenprobe.io.formats.onnx_keras.keras_layers import LAYERS, WEIGHTED, Config, Weights, class_of
from hiddenprobe.io.formats.onnx_keras.keras_weights import StoredWeights
from hiddenprobe.io.formats.onnx_keras.layer_chain import Budget, CannotRun, Chain
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.networks.state_dicts import quoted


def model_contents(model: Config, stored: StoredWeights, limit: int) -> CheckpointContents:
    if class_of(model) not in MODEL_CLASSES:
        raise CannotRun("it is defined by custom code, which is never run").of(f"the model {class_of(model)}")
    for layer in _leaves(model):
        if class_of(layer) not in (*LAYERS, "Add"):
            if "Pool" in class_of(layer):
                raise CannotRun("a cnn pools only by a global average").of(_describe(layer))
            raise CannotRun("neither has such a layer, and stored code is never run").of(_describe(layer))
    if stored.is_keras3_layout:
        unused = dict(stored.layers)
        _attach_by_path(model, unused, "layers")
        if unused:
            raise WrongTensors(f"no layer takes the weights in {quoted(list(unused))}")
    else:
        _attach_by_order(model, stored)
    types = {tensor.dtype.name for tensors in stored.layers.values() for tensor in tensors.values()}
    return contents_of(_run_model(model, _input(model)), limit, "float64" in types)


def _layers(model: Config) -> list[Config]:
    return model["config"] if isinstance(model["config"], list) else model["config"]["layers"]


def _leaves(layer: Config) -> Iterator[Config]:
    """Yield the layer, or all those inside it if it is a model."""
    if class_of(layer) in MODEL_CLASSES:
        for inner in _layers(layer):
            yield from _leaves(inner)
    else:
        yield layer


def _describe(layer: Config) -> str:
    return f"the {class_of(layer):.60} layer '{layer['config'].get('name', ''):.60}'"


def _attach_by_path(model: Config, unused: dict[str, dict[str, np.ndarray]], prefix: str) -> None:
    """Move weights into their layers' "weights". Keras 3 numbers the layers of each class in turn."""
    counts = Counter[str]()
    for layer in _layers(model):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", class_of(layer)).lower()
        path = f"{prefix}/{name}_{counts[name]}" if counts[name] else f"{prefix}/{name}"
        counts[name] += 1
        if class_of(layer) in MODEL_CLASSES:
            _attach_by_path(layer, unused, f"{path}/layers")
        elif class_of(layer) in WEIGHTED:
            layer["weights"] = list(unused.pop(path, {}).values())


def _attach_by_order(model: Config, stored: StoredWeights) -> None:
    """Give weights to their layers as Keras 2 does: by order, whatever the layers are called."""
    owners = [layer for layer in _layers(model) if any(map(_has_weights, _leaves(layer)))]
    if len(owners) != len(stored.layers):
        raise WrongTensors(
            f"the model has {len(owners)} layers with weights, and the file {len(stored.layers)}"
        )
    for owner, tensors in zip(owners, stored.layers.values(), strict=True):
        if class_of(owner) not in MODEL_CLASSES:
            owner["weights"] = list(tensors.values())
            continue
        # A nested model's tensors are in one list, with the frozen ones last, so these go by name.
        by_layer: dict[str, Weights] = {}
        for name, tensor in tensors.items():
            by_layer.setdefault(name.rpartition("/")[0].rpartition("/")[2], []).append(tensor)
        for layer in filter(_has_weights, _leaves(owner)):
            layer["weights"] = by_layer.pop(layer["config"]["name"], [])
        if by_layer:
            raise WrongTensors(f"no layer takes the weights of {quoted(list(by_layer))}")


def _has_weights(layer: Config) -> bool:
    return class_of(layer) in WEIGHTED and layer["config"].get("mean") is None


def _input(model: Config) -> Chain:
    first = next(_leaves(model))
    shape = first["config"].get("batch_shape") or first["config"].get("batch_input_shape")
    if not shape and isinstance(model["config"], dict):
        shape = model["config"].get("build_input_shape")
    if not shape and class_of(first) == "Dense":
        shape = [None, len(first["weights"][0])]
    try:
        if not shape:
            raise CannotRun("its shape is not stated")
        return Chain.of_input([1, *shape[1:]], Budget())
    except CannotRun as error:
        raise error.of("the model's input") from None


def _run_model(model: Config, chain: Chain) -> Chain:
    if class_of(model) == "Sequential":
        for layer in _layers(model):
            chain = _run_layer(layer, [chain])
        return chain
    inputs, outputs = (list(_sources(model["config"][key])) for key in ("input_layers", "output_layers"))
    if len(inputs) != 1 or len(outputs) != 1:
        raise CannotRun(f"it has {len(inputs)} inputs and {len(outputs)} outputs").of("the model")
    chains = {inputs[0]: chain}
    layers = [layer for layer in _layers(model) if class_of(layer) != "InputLayer"]
    for layer in layers:
        if len(layer["inbound_nodes"]) != 1:
            raise CannotRun("it is called more than once").of(_describe(layer))
    for layer in layers:
        if _is_forced_to_train(layer["inbound_nodes"]):
            raise CannotRun("it is called with training=True").of(_describe(layer))
        chains[layer["name"]] = _run_layer(layer, [chains[name] for name in _sources(layer["inbound_nodes"])])
    return chains[outputs[0]]


def _sources(value: Any) -> Iterator[str]:
    """Yield the layer of each [layer, call, output] reference, however a version of Keras nests them."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return
    if [type(item) for item in value[:3]] == [str, int, int]:
        yield value[0]
    else:
        for item in value:
            yield from _sources(item)


def _is_forced_to_train(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("training") is True or _is_forced_to_train(list(value.values()))
    return isinstance(value, list) and any(map(_is_forced_to_train, value))


def _run_layer(layer: Config, inputs: list[Chain]) -> Chain:
    try:
        if len(inputs) != (2 if class_of(layer) == "Add" else 1):
            raise CannotRun(f"it has {len(inputs)} inputs")
        if class_of(layer) == "Add":
            return add_residual(*inputs)
        if class_of(layer) in MODEL_CLASSES:
            return _run_model(layer, inputs[0])
        return LAYERS[class_of(layer)](inputs[0], layer["config"], layer.get("weights", []))
    except CannotRun as error:
        raise error.of(_describe(layer)) from None
    except Unreadable:
        raise
    except (ValueError, LookupError, TypeError) as error:
        reason = f"its config does not fit its input or weights ({describe_error(error)})"
        raise CannotRun(reason).of(_describe(layer)) from None
