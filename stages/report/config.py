"""What the planner tells the report. Users type none of it."""

from pydantic import Field

from hiddenprobe.core.settings import Settings


class Case(Settings):
    """The experiment at one value of its study. `source`, `pad` and `fits` name the report's inputs."""

    value: str | None
    zoo: str
    forward: str
    threshold: float | None
    source: str
    pad: str = Field(exclude=True)
    # Each fit, with its transfers to other zoos.
    fits: dict[str, tuple[str, ...]]
    labels: dict[str, str] = Field(default_factory=dict)  # of methods, where they are not the names
    explanations: dict[str, str] = Field(default_factory=dict)  # the input that explains a method
    units: str | dict[str, str] | None = None  # as the user gave them, for the key
    # These follow from the inputs and `units`, and so stay out of the key: each target's units, and the zoo.
    targets: dict[str, str | None] = Field(exclude=True)
    origin: str = Field(exclude=True)


class ReportConfig(Settings):
    title: str
    studied: str | None  # the setting that a study varies
    cases: tuple[Case, ...]
