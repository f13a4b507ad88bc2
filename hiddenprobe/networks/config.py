"""The base of what a user says about an architecture, because a checkpoint cannot."""

import re
from collections.abc import Collection
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, JsonValue, PositiveInt

from hiddenprobe.core.settings import Settings

ALIASES = {"leakyrelu": "leaky_relu", "sin": "sine", "identity": "none", "linear": "none", "swish": "silu"}


def as_list(value: Any) -> list[Any]:
    """Return the items of a list, of a single value, or of a list as a table's cell spells it."""
    if isinstance(value, str):
        text = value.casefold().replace("leaky ", "leaky").replace("y-r", "yr")
        return [ALIASES.get(word, word) for word in re.findall(r"[^\s,;\[\]()'\"]+", text)]
    if isinstance(value, list | tuple):
        return [item for part in value for item in as_list(part)]
    return [value]


AsList = BeforeValidator(as_list)
NonEmpty = Field(min_length=1)
InputShape = Annotated[tuple[PositiveInt, ...], NonEmpty, AsList]
# YAML reads a list's index, or the name of a Sequential's part, as a number.
Name = Annotated[str, NonEmpty, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Patterns = Annotated[
    tuple[str, ...], NonEmpty, BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


def _check_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if not -1e30 < bounds[0] < bounds[1] < 1e30:
        raise ValueError(f"give [lowest, highest], each within 1e30 of zero, not {list(bounds)}.")
    return bounds


class ArchitectureConfig(Settings):
    """The `architecture` section of a zoo. Each family has a subclass, with its own keys.

    Every key but `family` defaults to None, since a column of the label table may supply it instead.
    """

    # The keys that weights cannot tell, and those that a column of the label table may set per checkpoint.
    required: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]] = ()

    family: str = Field(description="The kind of network, which decides the other keys.")
    state_key: Name | None = Field(
        None,
        description="Which entry of a checkpoint is the state dict, such as `ema` or `models.generator`.",
    )
    prefix: Name | None = Field(
        None, description="The submodule to take from the state dict. The other tensors are left out."
    )
    ignore: Patterns | None = Field(
        None, description="Patterns of tensors to leave out, such as `aux_head.*`."
    )
    input_range: Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_check_range)] | None = Field(
        None, description="The `[lowest, highest]` value of a probe. The default is `[-1, 1]`."
    )
    # The settings that were given as "hparams.<name>". Each network's own values follow from its run's logs.
    from_hparams: dict[str, JsonValue] | None = None

    @property
    def import_path(self) -> str | None:
        """The "package.module:name" of the user's code that builds the network, if any does."""
        return None

    def given(self) -> dict[str, Any]:
        """Return the keys that have a value."""
        return self.model_dump(mode="json", exclude_none=True)

    def missing(self) -> list[str]:
        """Return the required keys that have no value."""
        return [
            key
            for key in self.required
            if getattr(self, key) is None and key not in (self.from_hparams or ())
        ]


def in_common(configs: Collection[ArchitectureConfig]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that all `configs` share, and the names of the others."""
    first, *others = (config.given() for config in configs)
    varying = sorted({key for other in others for key in first | other if first.get(key) != other.get(key)})
    return {key: value for key, value in first.items() if key not in varying}, varying
