"""The base of every family's description of a network: all that its weights alone do not say."""

import math
from abc import abstractmethod
from collections.abc import Hashable
from typing import Literal

from pydantic import PositiveInt

from hiddenprobe.core.settings import Settings

Shape = tuple[int, ...]
Activation = Literal[
    "relu", "gelu", "sine", "tanh", "sigmoid", "leaky_relu", "elu", "selu", "silu", "softplus", "none"
]
OutputActivation = Literal[Activation, "softmax", "log_softmax"]


class Architecture(Settings):
    """One network's structure. Tables store it as JSON, beside the network's flattened weights."""

    family: str
    input_shape: tuple[PositiveInt, ...]
    outputs: PositiveInt

    @property
    @abstractmethod
    def widths(self) -> tuple[int, ...]:
        """The number of neurons or channels in each hidden layer."""

    @abstractmethod
    def tensors(self) -> dict[str, Shape]:
        """Return every tensor's name and shape, in stored order and with PyTorch's axes."""

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(math.prod(shape) for shape in self.tensors().values())

    @property
    def subtracted_base(self) -> str | None:
        """A digest of the model from whose traces and weights this network's are differences, if any."""
        return None

    @property
    def predicts(self) -> Literal["likelihoods", "values"] | None:
        """What its outputs are under `Capture.predictions`. None may be class scores or values."""
        return None

    @property
    def input_encoding(self) -> Hashable:
        """Whatever else than `input_shape` decides the probes that are made for it, such as a vocabulary."""
        return None

    @property
    def import_path(self) -> str | None:
        """The "package.module:name" of the user's code that builds the network, if any does."""
        return None

    @property
    def changed_tensors(self) -> tuple[int, ...]:
        """The indices of the tensors that the network does not share with a base model."""
        return tuple(range(len(self.tensors())))

    @property
    def depth(self) -> int:
        """The number of hidden layers, as `holdout` counts them."""
        return len(self.widths)

    @property
    def layer_names(self) -> tuple[str, ...]:
        """The name of each hidden layer."""
        return tuple(f"layers.{index}" for index in range(len(self.widths)))

    @property
    def activations(self) -> frozenset[str]:
        """The activations of the hidden layers, where the architecture states them."""
        return frozenset()

    @property
    def residuals(self) -> tuple[int | None, ...]:
        """For each hidden layer, the earlier one that joins it, where the architecture states them."""
        return ()


class ArchitectureWithHead(Architecture):
    """A network that ends in a linear head, and perhaps in an activation after it."""

    output_activation: OutputActivation = "none"


def linear_shapes(name: str, inputs: int, outputs: int) -> list[tuple[str, Shape]]:
    """Return the names and shapes of a linear layer's weight and bias."""
    return [(f"{name}.weight", (outputs, inputs)), (f"{name}.bias", (outputs,))]
