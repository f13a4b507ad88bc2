"""Find what killed and superseded runs left under a root.

A root may also hold the user's own files, even under `train/` or `scratch/`. A folder counts as a run's only
if it has a name that a run would give it and the files that a run writes first.
"""

import os
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.root_layout import ATTEMPT_OR_WORK, KEY, SCRATCH
from hiddenprobe.core.storage import Location
from pipeline.planning.nodes import STAGES
from pipeline.store.artifact_dir import ArtifactDir
from pipeline.store.lease import Busy, is_held, lease, refuse, was_leased

BOOKKEEPING = re.compile(
    r"(manifest|work|failure|tracked-[0-9a-f]{12})\.json|(labels|left_out)-[0-9a-f]{16}\.parquet|lock|leases"
)
FOREIGN = "left alone, since nothing shows that hiddenprobe made them"


class AbandonedFolder(NamedTuple):
    folder: Location
    description: str
    size: int


@dataclass
class GcReport:
    abandoned: list[AbandonedFolder] = field(default_factory=list)
    # What was not looked into, by reason.
    kept: dict[str, list[Location]] = field(default_factory=dict)

    def discard(self, folder: Location, description: str, delete: bool) -> None:
        self.abandoned.append(AbandonedFolder(folder, description, sum(folder.sizes().values())))
        if delete:
            folder.delete()

    def keep(self, location: Location, reason: str) -> None:
        self.kept.setdefault(reason, []).append(location)


def collect(root: Location, delete: bool) -> GcReport:
    """Find the abandoned folders under `root`. Without `delete`, nothing is written.

    Committed artifacts, and the work that a run would resume from, are never among them.
    """
    if not root.exists():
        raise InputError(f"--root: there is nothing at {root}.")
    report = GcReport()
    scratches, directories = list(_scratches(root, report)), list(_artifact_dirs(root, report))
    if not scratches and not directories:
        raise InputError(f"--root: {root} is not a root: it holds nothing that 'hiddenprobe run' made.")
    running = [scratch for scratch in scratches if is_held(scratch)]
    if running and delete:  # it may be reading an attempt that has since been superseded
        raise InputError(f"a run is working under {root}. Delete after it ends.")
    for scratch in scratches:
        if scratch not in running:
            report.discard(scratch, "scratch of a killed run", delete)
    for directory in directories:
        _collect_in(directory, report, delete)
    return report


def _scratches(root: Location, report: GcReport) -> Iterator[Location]:
    for folder in (root / "scratch").children():
        if _is_folder_named(folder, SCRATCH) and was_leased(folder):
            yield folder
        else:
            report.keep(folder, FOREIGN)


def _artifact_dirs(root: Location, report: GcReport) -> Iterator[ArtifactDir]:
    for stage in STAGES:
        for folder in (root / stage).children():
            directory = ArtifactDir(root, stage, folder.name)
            if not KEY.fullmatch(folder.name) or folder.size() is not None:
                report.keep(folder, FOREIGN)
            elif manifest := directory.manifest():
                if (manifest["stage"], manifest.get("key")) == (stage, folder.name):
                    yield directory
                else:
                    report.keep(folder, FOREIGN)
            elif (folder / "manifest.json").exists():
                report.keep(folder, "left alone, since no whole manifest says which attempt was committed")
            elif directory.work():
                yield directory
            elif any(not BOOKKEEPING.fullmatch(child.name) for child in folder.children()):
                report.keep(folder, FOREIGN)


def _collect_in(directory: ArtifactDir, report: GcReport, delete: bool) -> None:
    for child in directory.folder.children():
        if not _is_folder_named(child, ATTEMPT_OR_WORK) and not BOOKKEEPING.fullmatch(child.name):
            report.keep(child, FOREIGN)
    if not _abandoned(directory):
        return
    with suppress(Busy):
        if not is_held(directory.folder):
            with lease(directory.folder, refuse) if delete else nullcontext():
                for folder, description in _abandoned(directory):
                    report.discard(folder, description, delete)
            return
    report.keep(directory.folder, "left alone, since a run is working on them")


def _abandoned(directory: ArtifactDir) -> list[tuple[Location, str]]:
    in_use = {(directory.manifest() or {}).get("attempt"), (directory.work() or {}).get("folder")}
    descriptions = {"attempt": "abandoned or superseded attempt", "work": "work that no run will resume"}
    return [
        (child, descriptions[child.name.partition("-")[0]])
        for child in directory.folder.children()
        if child.name not in in_use and _is_folder_named(child, ATTEMPT_OR_WORK)
    ]


def _is_folder_named(location: Location, pattern: re.Pattern[str]) -> bool:
    """Return whether it is a folder, and no link, with such a name. A run makes no links."""
    is_link = location.is_local and os.path.islink(location.path)
    return bool(pattern.fullmatch(location.name)) and not is_link and location.size() is None
