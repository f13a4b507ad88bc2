"""Find what killed and superseded runs left under a root."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hiddenprobe.errors import InputError
from hiddenprobe.storage import Location
from pipeline.lease import Busy, lease, refuse
from pipeline.nodes import STAGES
from pipeline.store import Slot


class Garbage(NamedTuple):
    folder: Location
    kind: str
    size: int


def collect(root: Location, delete: bool) -> list[Garbage]:
    """Committed artifacts, and the work that a run would resume from, are never among these."""
    if not root.exists():
        raise InputError(f"--root: there is nothing at {root}.")
    found: list[Garbage] = []

    def take(folder: Location, kind: str) -> None:
        found.append(Garbage(folder, kind, sum(folder.sizes().values())))
        if delete:
            folder.delete()

    ended = []
    for scratch in (root / "scratch").children():
        try:
            with lease(scratch, refuse):
                ended.append(scratch)
        except Busy:
            if delete:  # it may be reading an attempt that has since been superseded
                raise InputError(f"a run is working under {root}. Delete after it ends.") from None
    for scratch in ended:
        take(scratch, "scratch of a killed run")
    for stage in STAGES:
        for folder in (root / stage).children():
            slot = Slot(root, stage, folder.name)
            if any(_abandoned(slot)):
                with suppress(Busy), lease(folder, refuse):
                    for each, kind in list(_abandoned(slot)):
                        take(each, kind)
    return found


def _abandoned(slot: Slot) -> Iterator[tuple[Location, str]]:
    manifest, work = slot.manifest(), (slot.folder / "work.json").read_json() or {}
    if not manifest and (slot.folder / "manifest.json").exists():
        return  # with its manifest damaged, there is no telling which attempt was committed
    for child in slot.folder.children():
        if child.name.startswith("attempt-") and child.name != (manifest or {}).get("attempt"):
            yield child, "abandoned or superseded attempt"
        elif child.name.startswith("work-") and child.name != work.get("folder"):
            yield child, "work that no run will resume"
