"""What is recorded of an ONNX graph, and the settings of its family."""

import math
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.config import ArchitectureConfig, InputShape

# A mask is all ones, token types are zeros, and positions count up. Any other input is a probe's part.
Role = Literal["probe", "ones", "zeros", "positions"]


class GraphInput(NamedTuple):
    name: str
    dtype: str  # NumPy's name
    shape: Shape  # for one probe
    role: Role = "probe"
    vocabulary: int = 0  # that integers lie below


class GraphValue(NamedTuple):
    """A tensor that is observed."""

    name: str
    size: int  # the numbers that are kept of it, for one probe
    channel_axis: int | None  # of one probe's part. None keeps every number.


class OnnxArchitecture(Architecture):
    """Any ONNX graph. With several inputs, a probe is all of them, flattened and joined."""

    family: Literal["onnx"] = "onnx"
    inputs: tuple[GraphInput, ...]
    batch_size: int  # the probes that it is run on at once, or 0 if its tensors have no axis for them
    results: tuple[GraphValue, ...]
    layers: tuple[GraphValue, ...]
    state: tuple[tuple[str, Shape], ...]

    @property
    def probed(self) -> list[GraphInput]:
        return [each for each in self.inputs if each.role == "probe"]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.size for layer in self.layers)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self.layers)

    @property
    def input_encoding(self) -> tuple[tuple[int, int], ...]:
        return tuple((math.prod(each.shape), each.vocabulary) for each in self.probed)

    def tensors(self) -> dict[str, Shape]:
        return dict(self.state)


class OnnxConfig(ArchitectureConfig):
    """An ONNX file states its own architecture, so every key is optional.

    An open axis is 64 in an image, and otherwise 16.
    A probe is the input without its batch axis; several inputs are flattened and joined. Integers are drawn
    below the rows of the table that they index, masks are ones, token types zeros, and positions count up.
    Outputs are joined too. Labels and outputs of varying size are left out, and one of over 65,536 numbers
    is averaged by channel, each with a warning.

    A hidden layer is each convolution, recurrent layer or product with a weight but the last, after its
    bias, norm, residual and activation, unless it lies in a loop or a branch. Custom operators are never
    loaded, and a graph may take 60 seconds for three inputs.
    """

    input_shape: InputShape | None = Field(
        None, description="The shape of one input, if the graph leaves its size open."
    )

    @model_validator(mode="after")
    def _takes_whole_graphs(self) -> Self:
        for key in ("state_key", "prefix", "ignore"):
            if getattr(self, key) is not None:
                raise ValueError(f"the family onnx runs whole graphs, and so takes no '{key}'.")
        return self
