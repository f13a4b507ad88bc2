"""Checks of labels, splits and holdouts. Each yields its warnings, or raises InputError."""

from collections.abc import Iterator
from importlib import import_module

from hiddenprobe.core.errors import InputError, remark
from hiddenprobe.zoo import table
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.folder import splits
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.folder.review import label_warnings
from hiddenprobe.zoo.holdout import FROM_ARCHITECTURE, Holdout
from hiddenprobe.zoo.published.settings import PublishedZoo


def check_labels(folder: FolderIndex) -> Iterator[str]:
    labels, names = [entry.label for entry in folder.entries], [entry.split for entry in folder.entries]
    try:
        yield from label_warnings(labels, names, folder.task)
    except InputError as error:
        raise InputError(f"{folder.zoo.labels}: {error}") from None
    if "val" not in names:
        yield "The val split is empty, so each fit keeps its last epoch and not its best."
    if "test" not in names:
        yield "The test split is empty, so there will be no test scores."


def check_groups(folder: FolderIndex) -> None:
    groups, names = [entry.group for entry in folder.entries], [entry.split for entry in folder.entries]
    splits.check_groups(groups, names, folder.zoo.labels)


def check_holdout(zoo: FolderIndex | BuildSettings | PublishedZoo, holdout: Holdout | None) -> Iterator[str]:
    """Check that the column exists. Only a folder's values are known before the zoo is made."""
    if not holdout or holdout.column in FROM_ARCHITECTURE:
        return
    if not isinstance(zoo, FolderIndex):
        module = zoo.recipe if isinstance(zoo, BuildSettings) else f"hiddenprobe.zoo.published.{zoo.reader}"
        holdout.source_column([*table.SCHEMA.names, *import_module(module).EXTRAS])
        return
    holdout.source_column([*table.SCHEMA.names, *zoo.extra_types()])
    if holdout.column not in table.SCHEMA.names:
        present = {entry.extras.get(holdout.column) for entry in zoo.entries}
        absent = [value for value in holdout.values if value not in present]
        if len(absent) == len(holdout.values):
            raise InputError(f"holdout: no network has {holdout.column} among {absent}.")
        if absent:
            yield remark(f"holdout values that no network has as its {holdout.column}", absent)
