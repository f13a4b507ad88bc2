"""Load a chain of layers from a state dict. Every tensor must belong to one of them."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from hiddenprobe.core.errors import InputError, Unreadable, WrongTensors
from hiddenprobe.core.settings import parse
from hiddenprobe.networks.architecture import Activation, Shape
from hiddenprobe.networks.config import ArchitectureConfig, AsList, InputShape, NonEmpty
from hiddenprobe.networks.family import A, Family
from hiddenprobe.networks.layered.order import LayerChain, possible_orders
from hiddenprobe.networks.reparametrisations import folded
from hiddenprobe.networks.state_dicts import StateDict, no_place_for, quoted

Layer = tuple[np.ndarray, np.ndarray]  # a weight and a bias
MAX_COPIED_OUTPUTS = 4096  # of an MLP with no hidden layer


class LayeredConfig(ArchitectureConfig):
    """The keys that MLPs and CNNs share. A layer setting is one value for all, or one for each."""

    input_shape: InputShape | None = Field(None, description="The shape of one input.")
    activation: Annotated[tuple[Activation, ...], NonEmpty, AsList] | None = Field(
        None, description="The activation of the hidden layers."
    )
    order: Annotated[tuple[str, ...], NonEmpty] | None = Field(
        None, description="The layers' names from input to output, where their shapes leave that open."
    )

    def per_layer(self, key: str, count: int) -> Sequence[Any]:
        """Return the value of `key` for each of `count` hidden layers."""
        values = getattr(self, key) or (None,)
        if len(values) not in (1, count):
            raise Unreadable("wrong settings", f"'{key}' has {len(values)} values, for {count} hidden layers")
        return values * (count // len(values))


C = TypeVar("C", bound=LayeredConfig)


def compact(values: list[Any]) -> list[Any]:
    """Return a single value if all layers have the same, as a config may give it."""
    return values[:1] if len(set(values)) == 1 else values


class LayeredFamily(Family[A, C]):
    """A family whose tensors are a weight and a bias for each hidden layer, and then for a linear head."""

    structure: str  # in words, for a message

    @abstractmethod
    def layer_output(self, weight_shape: Shape) -> Hashable | None:
        """Return what the next layer must take, or None if this family has no such layer."""

    @abstractmethod
    def first_layer_inputs(self, input_shape: Shape) -> int:
        """Return the size of the first weight's second axis."""

    @abstractmethod
    def architecture_fields(self, weight_shapes: list[Shape], config: C) -> dict[str, Any]:
        """Return the architecture's fields but `outputs`, given the hidden layers' weights."""

    def load(self, state_dict: StateDict, config: C) -> tuple[A, list[np.ndarray]]:
        layers = self._layers(folded(state_dict), config)
        if len(layers) == 1:
            layers, config = self._with_hidden_layer(layers[0], config)
        *hidden_shapes, head_shape = (weight.shape for weight, _ in layers)
        layer_inputs = hidden_shapes[0][1]
        if config.input_shape and (configured := self.first_layer_inputs(config.input_shape)) != layer_inputs:
            raise Unreadable(
                "wrong input",
                f"its first layer takes {layer_inputs} inputs, where input_shape has {configured}",
            )
        fields = self.architecture_fields(hidden_shapes, config) | {"outputs": head_shape[0]}
        try:
            architecture = parse(self.architecture_class, fields)
        except InputError as error:
            raise Unreadable("wrong settings", str(error).rstrip(".")) from None
        return architecture, [tensor for layer in layers for tensor in layer]

    def _with_hidden_layer(self, layer: Layer, config: C) -> tuple[list[Layer], C]:
        """Return one linear layer as two: its logits are the hidden layer, and a head copies them."""
        outputs = len(layer[0])
        if self.name != "mlp" or outputs > MAX_COPIED_OUTPUTS:
            limit = f", where the limit is {MAX_COPIED_OUTPUTS:,}" if self.name == "mlp" else ""
            raise self.not_plain(f"it is a single linear layer, with {outputs:,} outputs{limit}")
        head = np.eye(outputs, dtype=np.float32), np.zeros(outputs, np.float32)
        return [layer, head], config.model_copy(update={"activation": ("none",), "frequency": None})

    def tensor_positions(self, architecture: A, count: int) -> Sequence[int]:
        return [*range(2 * len(architecture.widths)), count - 2, count - 1]

    def not_plain(self, fault: str) -> Unreadable:
        """Return the error for a network that is not of this family, which points to `family: module`."""
        advice = f"The family {self.name} is {self.structure}; for any other network use 'family: module'"
        return WrongTensors(f"{fault}. {advice}")

    def _layers(self, state_dict: StateDict, config: C) -> list[Layer]:
        """Return each layer's weight and bias, from the input to the output. A missing bias is zeros."""
        layers = defaultdict[str, StateDict](dict)
        for name, tensor in state_dict.items():
            layer, _, parameter = name.rpartition(".")
            layers[layer][parameter] = tensor

        def is_layer_tensor(name: str) -> bool:
            layer, _, parameter = name.rpartition(".")
            shape = layers[layer].get("weight", np.empty(0)).shape
            if 0 in shape or self.layer_output(shape) is None:
                return False
            is_bias = parameter == "bias" and state_dict[name].shape == shape[:1]
            return parameter == "weight" or is_bias

        if unexpected := sorted(name for name in state_dict if not is_layer_tensor(name)):
            raise self.not_plain(f"there is {no_place_for(unexpected)}")
        shapes = {name: layers[name]["weight"].shape for name in sorted(layers)}
        chains = {
            name: LayerChain((name,), shape[1], self.layer_output(shape)) for name, shape in shapes.items()
        }
        names = self._in_order(chains, config)
        if len(shapes[names[-1]]) != 2:
            raise self.not_plain(f"its layers are {quoted(names)}")
        return [
            (layers[name]["weight"], layers[name].get("bias", np.zeros(shapes[name][0], np.float32)))
            for name in names
        ]

    def _in_order(self, chains: dict[str, LayerChain], config: C) -> Sequence[str]:
        """Return the layers' names as the config orders them, or in the only order that fits."""
        if config.order:
            if sorted(config.order) != list(chains):
                raise Unreadable(
                    "wrong settings",
                    f"'order' must list exactly its layers: {', '.join(chains)} ('ignore' leaves some out)",
                )
            for first, second in pairwise(config.order):
                if chains[first].outputs != chains[second].inputs:
                    raise self.not_plain(f"'{second}' does not take what '{first}' gives")
            return config.order
        orders = possible_orders(tuple(chains.values()))
        if len(orders) > 1 and config.input_shape:
            inputs = self.first_layer_inputs(config.input_shape)
            orders = [order for order in orders if order.inputs == inputs] or orders
        if not orders:
            fault = f"the shapes of {quoted(list(chains))} do not follow one another"
            raise self.not_plain(
                f"{fault} (if only the names mislead, set 'order'; to leave some out, 'ignore' or 'prefix')"
            )
        if len(orders) > 1:
            choices = " or ".join(f"[{', '.join(order.names)}]" for order in orders[:2])
            raise Unreadable(
                "wrong settings",
                f"its layers could run as {choices}. Say which in the setting 'order', "
                "or leave some out with 'ignore' or 'prefix'",
            )
        return orders[0].names
