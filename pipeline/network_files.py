"""The networks that a command line names: checkpoints, folders of them, and zoo tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hiddenprobe.errors import InputError
from hiddenprobe.storage import Location
from hiddenprobe.zoo.files.states import SUFFIXES, checkpoints_in, in_batches
from hiddenprobe.zoo.folder.listing import file_name, settings_by_line
from hiddenprobe.zoo.folder.sheets import read_sheet
from stages.predict import Checkpoint, Piece

PIECE = 256  # checkpoints


def settings_by_file(table: str, family: str) -> dict[str, dict[str, Any]]:
    by_file: dict[str, dict[str, Any]] = {}
    sheet = read_sheet(Path(table), ["file"])
    for line, own in settings_by_line(sheet, family, None).items():
        if by_file.setdefault(name := file_name(sheet.rows[line].get("file", "")), own) != own:
            raise InputError(f"{sheet.at(line)}: '{name}' is listed twice, and the duplicate rows differ.")
    return by_file


def find_networks(
    paths: Sequence[str],
    changes: Mapping[str, Any] | None = None,
    by_file: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Piece]:
    """A checkpoint's settings are `changes`, and over those its own in `by_file`."""
    shared, by_file = changes or {}, by_file or {}

    def checkpoint(path: Path) -> Checkpoint:
        # The table may name a file from any folder above it; the fullest name wins.
        parts = Path(file_name(path.absolute())).parts
        names = (Path(*parts[start:]).as_posix() for start in range(len(parts)))
        own = next((by_file[name] for name in names if name in by_file), {})
        return Checkpoint(str(path), path.absolute(), {**shared, **own})

    tables, checkpoints = list[Location](), list[Checkpoint]()
    for given in paths:
        place, path = Location.of(given), Path(given).expanduser()
        if not place.exists():
            raise InputError(f"{given}: there is no such file or folder.")
        inside = [place] if place.size() is not None else sorted(place.children())
        if parts := [
            each for each in inside if each.name.startswith("zoo-") and each.name.endswith(".parquet")
        ]:
            tables += parts
        elif not place.is_local:
            raise InputError(f"{given}: only a zoo table is read from an object store.")
        elif found := [path] if path.is_file() else list(checkpoints_in(path)):
            checkpoints += map(checkpoint, found)
        else:
            raise InputError(f"{given} holds no {', '.join(SUFFIXES)} file, and no zoo table.")
    return [*tables, *in_batches(checkpoints, lambda each: each.path, PIECE)]
