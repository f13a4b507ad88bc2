from typing import ClassVar, Literal

from hiddenprobe.core.settings import Settings
from hiddenprobe.zoo.properties import ZooProperties


class ZooSettings(Settings):
    """The `zoo` section of an experiment. A subclass's first docstring line is shown by `list`."""

    family: ClassVar[str]

    name: str
    # The function that was trained, or the one that ProbeGen's code makes of the same weights.
    forward: Literal["trained", "probegen"] = "trained"

    @property
    def network_family(self) -> str:
        return self.family

    def properties(self) -> ZooProperties:
        """As far as these settings tell."""
        return ZooProperties(family=self.family)
