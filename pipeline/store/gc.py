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
from hiddenprobe.core.storage import Location
from pipeline.planning.nodes import STAGES
from pipeline.store.artifact_dir import ArtifactDir
from pipeline.store.lease import Busy, is_held, lease, refuse, was_leased

KEY = re.compile(r"[0-9a-f]{16}")
ATTEMPT_OR_WORK = re.compile(r"(attempt|work)-[0-9a-f]{12}")
SCRATCH = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")
BOOKKEEPING = re.compile(r"(manifest|work|failure|tracked-[0-9a-f]{12})\.json|lock|leases")
FOREIGN = "left alone, since nothing shows that hiddenprobe made them"


class Garbage(NamedTuple):
    folder: Location
    kind: str
    size: int


@dataclass
class Findings:
    garbage: list[Garbage] = field(default_factory=list)
    # What was not looked into, under a few words that say why.
    kept: dict[str, list[Location]] = field(default_factory=dict)

    def take(self, folder: Location, kind: str, delete: bool) -> None:
        self.garbage.append(Garbage(folder, kind, sum(folder.sizes().values())))
        if delete:
            folder.delete()

    def keep(self, place: Location, why: str) -> None:
        self.kept.setdefault(why, []).append(place)


def collect(root: Location, delete: bool) -> Findings:
    """Committed artifacts, and the work that a run would resume from, are never garbage.

    Without `delete`, nothing is written.
    """
    if not root.exists():
        raise InputError(f"--root: there is nothing at {root}.")
    findings = Findings()
    scratches, slots = list(_scratches(root, findings)), list(_slots(root, findings))
    if not scratches and not slots:
        raise InputError(f"--root: {root} is not a root: it holds nothing that 'hiddenprobe run' made.")
    running = [scratch for scratch in scratches if is_held(scratch)]
    if running and delete:  # it may be reading an attempt that has since been superseded
        raise InputError(f"a run is working under {root}. Delete after it ends.")
    for scratch in scratches:
        if scratch not in running:
            findings.take(scratch, "scratch of a killed run", delete)
    for directory in slots:
        _sweep(directory, findings, delete)
    return findings


def _scratches(root: Location, findings: Findings) -> Iterator[Location]:
    for folder in (root / "scratch").children():
        if _is_folder_named(folder, SCRATCH) and was_leased(folder):
            yield folder
        else:
            findings.keep(folder, FOREIGN)


def _slots(root: Location, findings: Findings) -> Iterator[ArtifactDir]:
    for stage in STAGES:
        for folder in (root / stage).children():
            directory = ArtifactDir(root, stage, folder.name)
            if not KEY.fullmatch(folder.name) or folder.size() is not None:
                findings.keep(folder, FOREIGN)
            elif manifest := directory.manifest():
                if (manifest["stage"], manifest.get("key")) == (stage, folder.name):
                    yield directory
                else:
                    findings.keep(folder, FOREIGN)
            elif (folder / "manifest.json").exists():
                findings.keep(folder, "left alone, since no whole manifest says which attempt was committed")
            elif directory.work():
                yield directory
            elif any(not BOOKKEEPING.fullmatch(child.name) for child in folder.children()):
                findings.keep(folder, FOREIGN)


def _sweep(directory: ArtifactDir, findings: Findings, delete: bool) -> None:
    for child in directory.folder.children():
        if not _is_folder_named(child, ATTEMPT_OR_WORK) and not BOOKKEEPING.fullmatch(child.name):
            findings.keep(child, FOREIGN)
    if not _abandoned(directory):
        return
    with suppress(Busy):
        if not is_held(directory.folder):
            with lease(directory.folder, refuse) if delete else nullcontext():
                for folder, kind in _abandoned(directory):
                    findings.take(folder, kind, delete)
            return
    findings.keep(directory.folder, "left alone, since a run is working on them")


def _abandoned(directory: ArtifactDir) -> list[tuple[Location, str]]:
    in_use = {(directory.manifest() or {}).get("attempt"), (directory.work() or {}).get("folder")}
    kinds = {"attempt": "abandoned or superseded attempt", "work": "work that no run will resume"}
    return [
        (child, kinds[child.name.partition("-")[0]])
        for child in directory.folder.children()
        if child.name not in in_use and _is_folder_named(child, ATTEMPT_OR_WORK)
    ]


def _is_folder_named(place: Location, pattern: re.Pattern[str]) -> bool:
    """A run makes no links, so one is the user's whatever its name."""
    is_link = place.is_local and os.path.islink(place.path)
    return bool(pattern.fullmatch(place.name)) and not is_link and place.size() is None
