"""Plain CNNs: square convolutions, a mean over space, and a linear head."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from hiddenprobe.networks.architecture import OutputActivation, Shape
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import AsList, NonEmpty, as_list
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.family import IMAGE_SHARE, PaddedLayer, Path, ProbeRoute, Routes
from hiddenprobe.networks.layered.family import LayeredConfig, LayeredFamily, compact

if TYPE_CHECKING:
    from torch import Tensor

    from hiddenprobe.networks.batch import NetworkBatch
    from hiddenprobe.networks.resident import ResidentBatch


HEAD_POSITION = (-1, 0)  # as a `PaddedLayer`


def _as_residuals(value: Any) -> list[Any]:
    return [None if item in ("none", "null", "-1", -1) else item for item in as_list(value)]


class CnnConfig(LayeredConfig):
    """What a CNN's weights do not say. A layer setting is one value for all layers, or one for each."""

    required = ("activation", "stride", "padding", "input_shape")
    columns = ("activation", "stride", "padding", "residual", "input_shape", "output_activation")

    stride: Annotated[tuple[PositiveInt, ...], NonEmpty, AsList] | None = Field(
        None, description="The stride of the convolutions."
    )
    padding: Annotated[tuple[NonNegativeInt | Literal["same", "valid"], ...], NonEmpty, AsList] | None = (
        Field(None, description="The zero padding of the convolutions: a number, `same` or `valid`.")
    )
    residual: (
        Annotated[tuple[NonNegativeInt | None, ...], NonEmpty, BeforeValidator(_as_residuals)] | None
    ) = Field(
        None, description="For each layer, the earlier one whose output joins before its activation, or null."
    )
    output_activation: OutputActivation | None = Field(
        None, description="The activation after the last linear layer, such as `tanh` or `softmax`, if any."
    )

    @model_validator(mode="after")
    def _takes_images(self) -> Self:
        if self.input_shape and len(self.input_shape) != 3:
            raise ValueError("a CNN's input_shape is [channels, height, width].")
        return self


class CnnFamily(LayeredFamily[CnnArchitecture, CnnConfig]):
    """Convolutions in a chain, with optional residuals. Probes are images."""

    name = "cnn"
    architecture_class = CnnArchitecture
    config_class = CnnConfig
    has_gpu_kernels = True
    structure = "square convolutions, a mean over space and one linear layer"

    def layer_output(self, weight_shape: Shape) -> int | str | None:
        if len(weight_shape) == 2:
            return "the end"  # nothing follows the head
        is_square = len(weight_shape) == 4 and weight_shape[2] == weight_shape[3]
        return weight_shape[0] if is_square else None

    def first_layer_inputs(self, input_shape: Shape) -> int:
        return input_shape[0]

    def architecture_fields(self, weight_shapes: list[Shape], config: CnnConfig) -> dict[str, Any]:
        keys = ("activation", "stride", "padding", "residual")
        settings = {key: config.per_layer(key, len(weight_shapes)) for key in keys}
        layers = []
        for depth, (width, *_, kernel) in enumerate(weight_shapes):
            layer = {key: values[depth] for key, values in settings.items()}
            if layer["padding"] == "same" and kernel % 2 == 0:
                raise self.not_plain(f"'same' pads a kernel of {kernel} unevenly")
            padding = {"same": kernel // 2, "valid": 0}.get(layer["padding"], layer["padding"])
            layers.append(layer | {"width": width, "kernel": kernel, "padding": padding})
        constants = config.model_dump(include={"input_shape", "output_activation"}, exclude_none=True)
        return {"layers": layers, **constants}

    def config_of(self, architecture: CnnArchitecture) -> CnnConfig:
        layers = architecture.layers
        paddings = ["same" if 2 * layer.padding + 1 == layer.kernel else layer.padding for layer in layers]
        ends_in = architecture.output_activation
        return CnnConfig(
            family=self.name,
            input_shape=architecture.input_shape,
            activation=tuple(compact([layer.activation for layer in layers])),
            stride=tuple(compact([layer.stride for layer in layers])),
            padding=tuple(compact(paddings)),
            residual=tuple(compact([layer.residual for layer in layers])),
            output_activation=None if ends_in == "none" else ends_in,
        )

    def forward_batch(
        self, networks: NetworkBatch, routes: Routes, capture: Capture, path: Path
    ) -> tuple[Tensor, Tensor]:
        from hiddenprobe.networks.families.cnn import grouped, looped
        from hiddenprobe.networks.families.cnn.output import activate_outputs

        (images,) = routes.values()
        logits, hidden = (looped if path == "cpu" else grouped).run(networks, images, capture)
        return activate_outputs(networks.architectures, logits), hidden

    def activations_per_probe(self, architecture: CnnArchitecture, shape: Shape) -> int:
        return _activations(architecture, tuple(shape))

    def forward_resident(
        self, networks: ResidentBatch, routes: Routes, capture: Capture
    ) -> tuple[Tensor, Tensor]:
        from hiddenprobe.networks.families.cnn import fused
        from hiddenprobe.networks.families.cnn.output import activate_outputs

        (images,) = routes.values()
        logits, hidden = fused.run(networks, images, capture)
        return activate_outputs(networks.architectures, logits), hidden

    def examples(self) -> list[CnnArchitecture]:
        first, *others = ("relu", "gelu", "sine", "tanh", "sigmoid", "leaky_relu")
        examples = []
        for index, activation in enumerate(others):
            kernel, width = 3 + index % 2 * 2, 8 + 6 * index
            same = {"width": width, "kernel": kernel, "padding": kernel // 2, "activation": activation}
            layers = [same | {"stride": 1 + index % 3, "activation": first}, same, same | {"residual": 0}]
            fields = {"input_shape": (3, 16, 16), "layers": layers[: 3 - index % 2], "outputs": 10}
            examples.append(CnnArchitecture.model_validate(fields))
        return examples

    def as_probegen_runs_it(self, architecture: CnnArchitecture) -> CnnArchitecture:
        """ProbeGen never adds a residual, and pads the Small CNN Zoo's unpadded convolutions by one."""
        layers = tuple(
            layer.model_copy(update={"residual": None, "padding": layer.padding or 1})
            for layer in architecture.layers
        )
        return architecture.model_copy(update={"layers": layers})

    def probe_routes(
        self,
        architecture: CnnArchitecture,
        count: int,
        image_share: float = IMAGE_SHARE,
        image_size: int | None = None,
    ) -> dict[str, ProbeRoute]:
        channels, height, width = architecture.input_shape
        size = (image_size or height, image_size or width)
        architecture.map_sizes(size)  # refuses a size that the layers leave nothing of
        return {"input": ProbeRoute((count, channels, *size))}

    def route_for(self, architecture: CnnArchitecture, shape: Shape) -> str | None:
        if len(shape) != 3 or shape[0] != architecture.input_shape[0]:
            return None
        architecture.map_sizes(shape[1:])
        return "input"

    def padded_layers(self, architecture: CnnArchitecture) -> Iterator[PaddedLayer]:
        """Yield the layers. A position is a depth and a kernel's parity, as padded kernels stay centred."""
        *kernels, head = list(architecture.tensors().values())[::2]
        sizes = architecture.map_sizes(architecture.input_shape[1:])
        for depth, (shape, size) in enumerate(zip(kernels, sizes, strict=True)):
            yield PaddedLayer((depth, shape[-1] % 2), shape, math.prod(size))
        yield PaddedLayer(HEAD_POSITION, head, 1)

    def zoo_kinds(self, uniform: bool, axes: int | None) -> list[str]:
        return [] if uniform else ["mixed"]

    def takes_same_probes(self, architecture: CnnArchitecture, other: CnnArchitecture) -> bool:
        """A CNN runs images of any size, so only the channels matter."""
        return architecture.input_shape[0] == other.input_shape[0]


@lru_cache(maxsize=2**16)
def _activations(cnn: CnnArchitecture, shape: Shape) -> int:
    sizes = cnn.map_sizes(shape[1:])
    patches = shape[0] * cnn.layers[0].kernel ** 2 * math.prod(sizes[0])  # that the first layer is given
    return patches + sum(width * math.prod(size) for width, size in zip(cnn.widths, sizes, strict=True))


FAMILY = CnnFamily()
