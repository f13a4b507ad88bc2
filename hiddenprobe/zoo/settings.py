from typing import ClassVar

from hiddenprobe.settings import Settings


class ZooSettings(Settings):
    """The `zoo` section of an experiment. A subclass's first docstring line is shown by `list`."""

    family: ClassVar[str]

    name: str
