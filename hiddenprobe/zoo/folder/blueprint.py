"""What the user says about an architecture, because a checkpoint cannot."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveInt, model_validator

from hiddenprobe.errors import InputError
from hiddenprobe.networks.architectures import Activation, Architecture
from hiddenprobe.settings import Settings, parse

ALIASES = {"leakyrelu": "leaky_relu", "sin": "sine", "identity": "none"}
# The keys that each family takes, and of those the ones that it cannot do without.
KEYS = {
    "mlp": ("activation", "frequency", "output_shift", "input_shape", "order"),
    "cnn": ("activation", "stride", "padding", "residual", "input_shape", "order"),
    "module": ("factory", "arguments", "input_shape", "layers"),
    "transformer": (),
}
NEEDED = {
    "mlp": ("activation",),
    "cnn": ("activation", "stride", "padding", "input_shape"),
    "module": ("factory", "input_shape"),
}
# Those that may differ between checkpoints, by a column of the same name.
COLUMNS = (
    "activation",
    "frequency",
    "output_shift",
    "stride",
    "padding",
    "residual",
    "input_shape",
    "arguments",
)


def _listed(given: Any) -> Any:
    """One value, a list, or a list as a table's cell holds it."""
    if isinstance(given, str):
        words = re.findall(
            r"[^\s,;\[\]()'\"]+", given.casefold().replace("leaky ", "leaky").replace("y-r", "yr")
        )
        return [ALIASES.get(word, word) for word in words]
    if isinstance(given, list | tuple):
        return [word for each in given for word in _listed(each)]
    return [given]


def _skips(given: Any) -> Any:
    return [None if each in ("none", "null", "-1", -1) else each for each in _listed(given)]


def _mapping(given: Any) -> Any:
    return json.loads(given) if isinstance(given, str) else given


Listed = BeforeValidator(_listed)
Some = Field(min_length=1)


class Blueprint(Settings):
    """A setting of a layer is one value for all hidden layers, or one for each."""

    family: Literal["mlp", "cnn", "module", "transformer"]
    input_shape: Annotated[tuple[PositiveInt, ...], Some, Listed] | None = None
    activation: Annotated[tuple[Activation, ...], Some, Listed] | None = None
    frequency: float | None = None
    output_shift: float | None = None
    stride: Annotated[tuple[PositiveInt, ...], Some, Listed] | None = None
    padding: Annotated[tuple[NonNegativeInt | Literal["same", "valid"], ...], Some, Listed] | None = None
    residual: Annotated[tuple[NonNegativeInt | None, ...], Some, BeforeValidator(_skips)] | None = None
    # The layers' names from the input to the output, where their shapes leave that open.
    order: Annotated[tuple[str, ...], Some] | None = None

    factory: Annotated[str, Some] | None = None
    arguments: Annotated[dict[str, JsonValue], BeforeValidator(_mapping)] | None = None
    layers: Annotated[tuple[str, ...], Some] | None = None

    @model_validator(mode="before")
    @classmethod
    def _no_empty_keys(cls, given: Any) -> Any:
        return (
            {key: each for key, each in given.items() if each is not None}
            if isinstance(given, dict)
            else given
        )

    @model_validator(mode="after")
    def _keys_suit_the_family(self) -> Self:
        for key in sorted(self.given().keys() - {"family", *KEYS[self.family]}):
            raise ValueError(
                f"the family {self.family} takes no '{key}'. It takes: {', '.join(KEYS[self.family])}."
            )
        if self.family == "cnn" and self.input_shape and len(self.input_shape) != 3:
            raise ValueError("a CNN's input_shape is [channels, height, width].")
        return self

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def changed(self, changes: Mapping[str, Any], where: str) -> Blueprint:
        try:
            return parse(Blueprint, self.given() | dict(changes)) if changes else self
        except InputError as error:
            raise InputError(f"{where}: {error}") from None

    def missing(self) -> list[str]:
        needed = [*NEEDED.get(self.family, ())]
        if self.family == "mlp" and "sine" in (self.activation or ()):
            needed.append("frequency")
        return [key for key in needed if getattr(self, key) is None]

    @classmethod
    def of(cls, architecture: Architecture) -> Blueprint:
        """The blueprint under which the network's own tensors give this architecture."""
        fields = architecture.model_dump(mode="json")
        if architecture.family in ("mlp", "cnn"):
            for key in fields["layers"][0].keys() & {*COLUMNS}:
                values = [layer[key] for layer in fields["layers"]]
                if key == "padding":
                    values = [
                        "same" if 2 * each[key] + 1 == each["kernel"] else each[key]
                        for each in fields["layers"]
                    ]
                fields[key] = values[:1] if len(set(values)) == 1 else values
            if all(layer["activation"] != "sine" for layer in fields["layers"]):
                fields["frequency"] = None
        return parse(cls, {key: fields.get(key) for key in ("family", *KEYS[architecture.family])})


def in_common(blueprints: Collection[Blueprint]) -> tuple[dict[str, Any], list[str]]:
    """The settings that all of them share, and the names of the others."""
    first, *others = (each.given() for each in blueprints)
    varying = sorted({key for other in others for key in first | other if first.get(key) != other.get(key)})
    return {key: value for key, value in first.items() if key not in varying}, varying
