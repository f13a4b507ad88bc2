"""What the planner tells the report. Users type none of it."""

from hiddenprobe.core.settings import Settings


class Case(Settings):
    """The experiment at one value of its study. `source` and `fits` name the report's inputs."""

    value: str | None
    zoo: str
    forward: str
    threshold: float | None
    source: str
    # Each fit, with its transfers to other zoos.
    fits: dict[str, tuple[str, ...]]


class ReportConfig(Settings):
    title: str
    studied: str | None  # the setting that a study varies
    cases: tuple[Case, ...]
