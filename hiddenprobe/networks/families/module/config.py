"""The architecture settings of the family "module"."""

import json
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, PositiveInt

from hiddenprobe.networks.config import ArchitectureConfig, InputShape, NonEmpty, Patterns


def _as_mapping(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


class ModuleConfig(ArchitectureConfig):
    """How to build the user's model, and which of its layers to observe."""

    required = ("factory", "input_shape")
    columns = ("input_shape", "arguments")

    input_shape: InputShape | None = Field(None, description="The shape of one input.")
    factory: Annotated[str, NonEmpty] | None = Field(
        None, description="The `package.module:name` of a function or class that builds the model."
    )
    arguments: Annotated[dict[str, JsonValue], BeforeValidator(_as_mapping)] | None = Field(
        None, description="Keyword arguments for the factory."
    )
    layers: Patterns | None = Field(
        None,
        description="The layers to observe, by name or by pattern, as in `blocks.*.mlp`. "
        "The default is every one that owns a matrix or a kernel.",
    )
    vocabulary: PositiveInt | None = Field(
        None,
        description="Says that inputs are integers below this number. A model that refuses floats needs it "
        "only if it has no `nn.Embedding`.",
    )

    @property
    def import_path(self) -> str | None:
        return self.factory
