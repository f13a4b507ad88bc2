"""A folder of checkpoints, wherever it is: on a disk, in a bucket, or in a tracking server.

One that is elsewhere gets an *outline* on this machine: a folder with the same names, in which a checkpoint
is an empty file, and only configs and logs are fetched. One search, and one reader of logs, then serve all.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from hiddenprobe.core import buckets
from hiddenprobe.core.buckets import Stamp
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import digest
from hiddenprobe.core.paths import SCHEMES, expand_home, printable
from hiddenprobe.core.root_layout import is_written_by_runs
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import files_of
from hiddenprobe.io.folders.search import FolderContents, search_folder
from hiddenprobe.io.formats.detection import KERAS_SUFFIXES
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.runs.layouts import LOGS, folder_lister, is_trainers_own, read_logs
from hiddenprobe.io.runs.logs import Logged, LogReader
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.model_folders import MAX_SETTINGS_BYTES

OUTLINES = "outlines-1"  # the number is the format's version
CONFIGS = re.compile(r"(adapter_)?config\.json|modules\.json|.*\.index\.(\w+\.)?json")


@dataclass(eq=False)
class Place:
    """A folder that can be searched.

    Attributes:
        address: What the user calls it.
        top: The folder itself, or its outline.
        objects: What each file of an outline stands for, if that is in a bucket.
    """

    address: str
    top: Path
    objects: dict[Path, tuple[Location, Stamp]] = field(default_factory=dict)

    @classmethod
    def of(cls, address: str | Path) -> "Place":
        name = os.fspath(address).removeprefix("file://")
        scheme, marker, rest = name.partition("://")
        if not marker:
            return cls(name, expand_home(name).absolute())
        if scheme == "mlflow" and scheme not in SCHEMES:
            raise InputError(
                f"{name}: MLflow's runs are read by the commands and by experiments, not from Python."
            )
        last = Path(rest).name.lstrip(".") or "top"  # which may tell a layout, as `version_3` does
        place = cls(name.rstrip("/"), buckets.cache_folder(OUTLINES) / digest(name.rstrip("/")) / last[:100])
        place.top.mkdir(parents=True, exist_ok=True)
        with FileLock(place.top.parent / ".lock"):
            if scheme in SCHEMES:
                SCHEMES[scheme](rest, place)
            else:
                place.outline(Location.of(name), place.top)
        return place

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    def outline(self, prefix: Location, folder: Path) -> None:
        """Make `folder` the outline of a prefix. What was fetched before is kept while it is current."""
        objects = {folder / name: (prefix / name, stamp) for name, stamp in buckets.listing(prefix).items()}
        for file in sorted(folder.rglob("*"), reverse=True):
            if file.is_dir() and not any(file.iterdir()):
                file.rmdir()
            elif file.is_file() and (
                file not in objects
                or (file.stat().st_size and not buckets.is_current(file, objects[file][1]))
            ):
                file.unlink()
        for file in objects:
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
        self.objects |= objects
        buckets.download(
            {
                file: each
                for file, each in objects.items()
                if CONFIGS.fullmatch(file.name) and each[1].size <= MAX_SETTINGS_BYTES
            }
        )

    def search(self, family: Family[Any, Any]) -> FolderContents:
        """Return the checkpoints and what was skipped. A trainer's logs and a root's files are neither."""
        names_in = folder_lister()
        return search_folder(
            self.top,
            family,
            lambda path: is_trainers_own(path, names_in) or is_written_by_runs(path, names_in),
        )

    def name_of(self, path: Path) -> str:
        """Return a path's name within this place. The place itself, or a folder above, has its own."""
        is_within = path != self.top and path.is_relative_to(self.top)
        return printable(path.relative_to(self.top).as_posix() if is_within else path.name)

    def full_name(self, path: Path) -> str:
        """Return a path as the user would write it, starting as they wrote the place."""
        relative = path.relative_to(self.top)
        if self.is_local:
            return printable(expand_home(self.address) / relative)
        return "/".join([self.address, *relative.parts])

    def source_at(self, path: Path, name: str, further_files: Iterable[Path] = ()) -> Source:
        """Return the source of a checkpoint that was found at `path`, and is read with those files too."""
        if self.is_local:
            return Source(name, path, in_folder=True)
        files = [*files_of(path), *further_files, *self._maybe_read_with(path)]
        stored = [file for file in files if file in self.objects]
        if not stored:  # a link to a file on this machine
            return Source(name, path.resolve(), in_folder=True)
        location = self.objects[stored[0]][0]
        for _ in stored[0].relative_to(path).parts:
            location = location.parent
        return Source(name, location, in_folder=True, objects=dict(map(self.objects.__getitem__, stored)))

    def _maybe_read_with(self, path: Path) -> list[Path]:
        """Only its content tells which of the files beside it an ONNX or a Keras model needs."""
        if path.suffix.lower() not in (".onnx", *KERAS_SUFFIXES):
            return []
        companions, stem = self._companions.get(path.parent, []), path.name.partition(".")[0]
        own = [file for file in companions if file.name.partition(".")[0] == stem]
        return own or companions

    @cached_property
    def _companions(self) -> dict[Path, list[Path]]:
        by_folder = defaultdict(list)
        for file in sorted(self.objects):
            if file.name.endswith((".json", "data", ".weights")) and not LOGS.fullmatch(file.name):
                by_folder[file.parent].append(file)
        return by_folder

    def logs_of(self, checkpoints: Iterable[Path], log: ReadingLog) -> dict[Path, Logged]:
        """Return what the runs' logs say of these checkpoints. The log is told of any that are damaged."""
        buckets.download({file: each for file, each in self.objects.items() if LOGS.fullmatch(file.name)})
        reader = LogReader(self._open, is_remote=bool(self.objects))
        logged = read_logs(checkpoints, reader)
        for clause, file in dict.fromkeys(reader.problems):
            log.warn(clause, [self.name_of(file)])
        return logged

    def _open(self, file: Path) -> IO[bytes]:
        return buckets.open_object(self.objects[file][0]) if file in self.objects else file.open("rb")
