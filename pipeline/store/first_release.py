"""A folder zoo's `ingest` as the first release keyed it, with the labels in the key."""

from dataclasses import replace

from hiddenprobe.core.keys import digest, keyed
from hiddenprobe.zoo.folder.index import FolderIndex
from pipeline.planning.nodes import Node

# Its architecture settings were one list for all families, in this order.
ARCHITECTURE_KEYS = (
    *("family", "input_shape", "activation", "frequency", "output_shift", "stride", "padding", "residual"),
    *("order", "factory", "arguments", "layers"),
)


def as_first_released(ingest: Node) -> Node:
    folder: FolderIndex = ingest.config
    settings = keyed(folder.zoo, exclude={"forward", "source", "labels", "units"})
    settings["architecture"] = dict.fromkeys(ARCHITECTURE_KEYS) | settings["architecture"]
    settings |= {key: value for key, value in ingest.settings["zoo"].items() if key in ("source", "code")}
    configs = {}
    for entry in folder.entries:
        if id(entry.config) not in configs:  # rows share a few of them
            ordered = dict.fromkeys(ARCHITECTURE_KEYS) | keyed(entry.config)
            configs[id(entry.config)] = {key: value for key, value in ordered.items() if value is not None}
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
    settings["labels"] = digest([rows, folder.task.classes])
    return replace(ingest, settings={"zoo": settings}, key_holds_labels=True)
