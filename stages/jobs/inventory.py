"""The list of a folder's checkpoints, which its `ingest` stores beside the zoo table."""

from functools import lru_cache

from hiddenprobe.core.storage import Location
from hiddenprobe.zoo.inventory import Inventory
from stages.jobs.files import Artifact

INVENTORY_FILE = "checkpoints.json"


def inventory_of(ingest: Artifact) -> Inventory:
    return _read(ingest.folder / INVENTORY_FILE)


@lru_cache(maxsize=16)
def _read(file: Location) -> Inventory:
    return Inventory.from_json(file.read_json() or {})
