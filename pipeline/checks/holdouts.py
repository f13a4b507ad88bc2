"""The check of a holdout, which yields its warnings or raises InputError."""

from collections.abc import Iterator
from importlib import import_module

from hiddenprobe.core.errors import InputError, warning_about
from hiddenprobe.zoo import table
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.holdout import FROM_ARCHITECTURE, Holdout
from hiddenprobe.zoo.labels import ZooLabels
from hiddenprobe.zoo.published.settings import PublishedZoo


def check_holdout(zoo: ZooLabels | BuildSettings | PublishedZoo, holdout: Holdout | None) -> Iterator[str]:
    """Check that the column exists. Only a folder's values are known before the zoo is made."""
    if not holdout or holdout.column in FROM_ARCHITECTURE:
        return
    if not isinstance(zoo, ZooLabels):
        module = zoo.recipe if isinstance(zoo, BuildSettings) else f"hiddenprobe.zoo.published.{zoo.reader}"
        holdout.source_column([*table.SCHEMA.names, *import_module(module).EXTRAS])
        return
    holdout.source_column([*table.SCHEMA.names, *zoo.extra_columns])
    if holdout.column not in table.SCHEMA.names:
        present = {row.extras.get(holdout.column) for row in zoo.rows}
        absent = [value for value in holdout.values if value not in present]
        if len(absent) == len(holdout.values):
            raise InputError(f"holdout: no network has {holdout.column} among {absent}.")
        if absent:
            yield warning_about(f"holdout values that no network has as its {holdout.column}", absent)
