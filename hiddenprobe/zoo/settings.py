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

    def properties(self) -> ZooProperties:
        """Return the zoo's properties, as far as these settings tell them."""
        return ZooProperties(family=self.family)
