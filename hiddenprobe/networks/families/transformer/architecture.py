"""The structure of the Small Transformer Zoo's networks, and their tensors' names in its checkpoints."""

import math
import re
from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from hiddenprobe.networks.architecture import Architecture, Shape, linear_shapes


class TransformerArchitecture(Architecture):
    """The Small Transformer Zoo's encoder: normalised blocks with no residuals, a mean, and a two-layer head.

    With `patch` it embeds (channels, height, width) images; without, `input_shape` is (tokens, width).
    """

    family: Literal["transformer"] = "transformer"
    patch: PositiveInt | None = None
    width: PositiveInt = 32
    heads: PositiveInt = 2
    inner: PositiveInt = 64  # the width of the feed-forward layer
    blocks: PositiveInt = 2

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        if self.patch and (
            len(self.input_shape) != 3 or any(side % self.patch for side in self.input_shape[1:])
        ):
            raise ValueError(
                f"patches of {self.patch} pixels do not tile an input of shape {self.input_shape}."
            )
        if not self.patch and self.input_shape[1:] != (self.width,):
            raise ValueError(f"without patches, input_shape must be (tokens, {self.width}).")
        return self

    @property
    def widths(self) -> tuple[int, ...]:
        """The hidden responses are each block's output, and then the final normalised states."""
        return (self.width,) * (self.blocks + 1)

    @property
    def depth(self) -> int:
        return self.blocks

    @property
    def layer_names(self) -> tuple[str, ...]:
        return (*(f"blocks.{index}" for index in range(self.blocks)), "norm")

    def tensors(self) -> dict[str, Shape]:
        width, shapes = self.width, dict[str, Shape]()
        if self.patch:
            shapes["embedding.weight"] = (width, self.input_shape[0], self.patch, self.patch)
            shapes["embedding.bias"] = (width,)
            shapes["embedding.position"] = (math.prod(self.input_shape[1:]) // self.patch**2, width)
        for block in range(self.blocks):
            shapes |= {f"blocks.{block}.{name}": (width, width) for name in ("query", "key", "value", "mix")}
            shapes |= linear_shapes(f"blocks.{block}.fc1", width, self.inner)
            shapes |= linear_shapes(f"blocks.{block}.fc2", self.inner, width)
        shapes |= linear_shapes("head.fc1", width, width)
        shapes |= linear_shapes("head.fc2", width, self.outputs)
        return shapes


NETWORKS = {
    "mnist": TransformerArchitecture(input_shape=(1, 28, 28), patch=4, outputs=10),
    "agnews": TransformerArchitecture(input_shape=(17, 32), outputs=4),
}


# From this project's tensor names to the checkpoints'.
CHECKPOINT_NAMES = {
    r"embedding\.(weight|bias)": r"embedding.conv1.\1",
    r"embedding\.position": "embedding.pos_embedding",
    r"\.query": ".attention.queries.weight",
    r"\.(key|value)": r".attention.\1s.weight",
    r"\.mix": ".attention.out_projection.weight",
    "^blocks": "encoder",
    "^head": "classifier",
}


def stored_tensors(network: TransformerArchitecture) -> dict[str, Shape]:
    """Return the shapes of the network's tensors, under their names in a checkpoint."""
    shapes = {}
    for name, shape in network.tensors().items():
        for pattern, replacement in CHECKPOINT_NAMES.items():
            name = re.sub(pattern, replacement, name)
        shapes[name] = shape
    return shapes
