"""A folder zoo's key as the first release made it, with the labels in it."""

from collections.abc import Mapping
from typing import Any

from hiddenprobe.core.keys import keyed
from hiddenprobe.zoo.folder.index import FolderIndex
from pipeline.planning.fingerprints import digest

# Its architecture settings were one list for all families, in this order.
ARCHITECTURE_KEYS = (
    *("family", "input_shape", "activation", "frequency", "output_shift", "stride", "padding", "residual"),
    *("order", "factory", "arguments", "layers"),
)


def ingest_settings(folder: FolderIndex, files: Mapping[str, str]) -> dict[str, Any]:
    """The settings of its `ingest`, given the digests of the user's `files`."""
    settings = keyed(folder.zoo, exclude={"forward", "source", "labels"})
    settings["architecture"] = dict.fromkeys(ARCHITECTURE_KEYS) | settings["architecture"]
    configs = {}
    for entry in folder.entries:
        if id(entry.config) not in configs:  # rows share a few of them
            given = dict.fromkeys(ARCHITECTURE_KEYS) | keyed(entry.config)
            configs[id(entry.config)] = {key: value for key, value in given.items() if value is not None}
    rows = [
        (
            entry.name,
            entry.group,
            entry.split,
            entry.label,
            configs[id(entry.config)],
            sorted(entry.extras.items()),
        )
        for entry in folder.entries
    ]
    return {"zoo": settings | {"labels": digest([rows, folder.task.classes]), **files}}
