"""The base of every zoo's settings."""

from typing import ClassVar, Literal

from pydantic import Field

from hiddenprobe.core.settings import Settings
from hiddenprobe.zoo.properties import ZooProperties


class ZooSettings(Settings):
    """The `zoo` section of an experiment. A subclass's first docstring line is shown by `list`."""

    family: ClassVar[str]

    name: str = Field(description="Which zoo: `folder`, a published one, or one that is trained here.")
    forward: Literal["trained", "probegen"] = Field(
        "trained",
        description="Run the function that was trained, or what ProbeGen's code makes of the same weights.",
    )

    @property
    def network_family(self) -> str:
        return self.family

    @property
    def has_labels(self) -> bool:
        return True

    @property
    def label_range(self) -> tuple[float, float] | None:
        """The least and the greatest that a label can be, if it is known to be an accuracy."""
        return (0, 1) if self.family in ("cnn", "transformer") else None

    def units_by_target(self) -> dict[str, str | None]:
        """Return what the labels are, each with its units if they are known."""
        if self.family == "mlp":
            return {"the class of the image that a network draws": None}
        return {"a network's accuracy on its test data": "fractions of 1"}

    def properties(self) -> ZooProperties:
        """Return the zoo's properties, as far as these settings tell them."""
        return ZooProperties(family=self.network_family)
