"""`<root>/experiments/<name>.json`: what an experiment's last run made.

Files in several folders may share a name. The record's top level is that of the last to run, and `others`
holds those of the rest.
"""

import os
from itertools import takewhile
from pathlib import Path
from typing import Any

from hiddenprobe.core import outputs
from hiddenprobe.core.errors import check_version
from hiddenprobe.core.paths import is_in_ray_job
from hiddenprobe.core.storage import Location

FORMAT_VERSION = 1
Entry = dict[str, Any]  # of one experiment file: its `file`, its `artifacts` and its `tables`


class RunRecord:
    """The entries under one name, from the latest run to the earliest."""

    def __init__(self, root: Location, name: str) -> None:
        self.root, self.file = root, root / "experiments" / f"{name}.json"
        # The user may keep a file of their own under that name. It is then left alone.
        recognisers = {self.file.name: outputs.json_with("format_version", "artifacts")}
        self.is_foreign = bool(outputs.foreign_files(self.file.parent, recognisers))
        self.entries: list[Entry] = []
        if stored := not self.is_foreign and self.file.read_json():
            check_version(str(self.file), stored.pop("format_version"), FORMAT_VERSION)
            others = stored.pop("others", [])
            self.entries = [stored, *others]

    def entry_of(self, file: Path | None) -> Entry | None:
        """Return that experiment file's entry, or with no file the latest.

        A file that has not run here may have moved, so it takes over from one that is no longer there.
        """
        if file is None:
            return next(iter(self.entries), None)
        own = [entry for entry in self.entries if self.file_of(entry) == file]
        orphans = [entry for entry in self.entries if not self.file_of(entry)]
        return max(
            own or orphans, key=lambda entry: _common_ending(entry.get("file") or "", file), default=None
        )

    def file_of(self, entry: Entry) -> Path | None:
        """Return where an entry's experiment file is, if it is still there."""
        file = self.located(entry.get("file"))
        return file if file and os.path.exists(file) and not is_in_ray_job(file) else None

    def write(self, file: Path | None, entry: Entry) -> None:
        if not self.is_foreign:
            replaced = self.entry_of(file)
            others = [other for other in self.entries if other is not replaced]
            entry = {"file": file and self.relative(file), **entry}
            self.file.write_json({"format_version": FORMAT_VERSION, **entry, "others": others})
            self.entries = [entry, *others]

    def relative(self, path: Path) -> str:
        """Return a path in the form that stays right if a project is moved together with its root."""
        return os.path.relpath(path, self.root.path) if self.root.is_local else str(path)

    def located(self, relative: str | None) -> Path | None:
        return Path(os.path.normpath(os.path.join(self.root.path, relative))) if relative else None


def _common_ending(name: str, file: Path) -> int:
    pairs = zip(reversed(Path(name).parts), reversed(file.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
