"""Multilayer perceptrons, which include implicit neural representations (INRs) such as SIRENs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.architecture import OutputActivation, Shape
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture, siren
from hiddenprobe.networks.family import Bank, Routes
from hiddenprobe.networks.layered.family import LayeredConfig, LayeredFamily, compact

if TYPE_CHECKING:
    from torch import Tensor


class MlpConfig(LayeredConfig):
    """What an MLP's weights do not say. A sine activation also requires `frequency`."""

    required = ("activation",)
    columns = ("activation", "frequency", "output_shift", "input_shape", "output_activation")

    frequency: float | None = Field(None, description="A sine layer computes sin(frequency (W x + b)).")
    output_shift: float | None = Field(None, description="A constant that is added to every output.")
    output_activation: OutputActivation | None = Field(
        None, description="The activation after the last linear layer, such as `tanh` or `softmax`, if any."
    )

    def missing(self) -> list[str]:
        if (
            "sine" in (self.activation or ())
            and self.frequency is None
            and "frequency" not in (self.from_hparams or ())
        ):
            return ["frequency"]
        return super().missing()


class MlpFamily(LayeredFamily[MlpArchitecture, MlpConfig]):
    """Linear layers in a chain. Probes are vectors."""

    name = "mlp"
    architecture_class = MlpArchitecture
    config_class = MlpConfig
    structure = "a chain of linear layers"

    def layer_output(self, weight_shape: Shape) -> int | None:
        return weight_shape[0] if len(weight_shape) == 2 else None

    def first_layer_inputs(self, input_shape: Shape) -> int:
        return math.prod(input_shape)

    def architecture_fields(self, weight_shapes: list[Shape], config: MlpConfig) -> dict[str, Any]:
        activations = config.per_layer("activation", len(weight_shapes))
        layers = [
            {"width": shape[0], "activation": activation}
            for shape, activation in zip(weight_shapes, activations, strict=True)
        ]
        constants = config.model_dump(
            include={"frequency", "output_shift", "output_activation"}, exclude_none=True
        )
        return {"input_shape": weight_shapes[0][1:], "layers": layers, **constants}

    def config_of(self, architecture: MlpArchitecture) -> MlpConfig:
        ends_in = architecture.output_activation
        return MlpConfig(
            family=self.name,
            input_shape=architecture.input_shape,
            activation=tuple(compact([layer.activation for layer in architecture.layers])),
            frequency=architecture.frequency if "sine" in architecture.activations else None,
            output_shift=architecture.output_shift,
            output_activation=None if ends_in == "none" else ends_in,
        )

    def forward(
        self, architecture: MlpArchitecture, tensors: Sequence[Tensor], routes: Routes, capture: Capture
    ) -> tuple[Tensor, Tensor]:
        from hiddenprobe.networks.families.mlp.forward import run

        return run(architecture, tensors, routes, capture)

    def array_bank(self, architecture: MlpArchitecture, array: np.ndarray) -> Bank:
        """Flatten grey images, row by row. Coloured ones could be flattened in two orders."""
        if array.ndim > 2 and math.prod(array.shape[1:]) == architecture.input_shape[0]:
            if sum(side > 1 for side in array.shape[1:]) > 2:
                raise InputError(
                    f"it has shape {array.shape}, and the weights do not say whether channels come first. "
                    f"Flatten it to (N, {architecture.input_shape[0]}), as in training."
                )
            array = array.reshape(len(array), -1)
        return super().array_bank(architecture, array)

    def examples(self) -> list[MlpArchitecture]:
        return [siren(1, 0.5)]

    def zoo_kinds(self, uniform: bool, axes: int | None) -> list[str]:
        return {1: ["curve"], 2: ["inr"], 3: ["volume"]}.get(axes or 0, [])


FAMILY = MlpFamily()
