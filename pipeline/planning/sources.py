"""The first stages of a plan: those that make a zoo table, each keyed by the user's files that it reads."""

import os
from collections.abc import Callable
from functools import cache

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import keyed
from hiddenprobe.zoo.builders.data import data_files
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.folder.index import FolderIndex, index_folder
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.settings import ZooSettings
from pipeline.planning.fingerprints import code_fingerprint, digest, fingerprint, fingerprints
from pipeline.planning.first_release import ingest_settings
from pipeline.planning.nodes import Node
from stages import build, fetch, ingest

Add = Callable[[Node], Node]


class Sources:
    """Looks at each file once, however many values of a study ask."""

    def __init__(self) -> None:
        self.fingerprint = cache(fingerprint)
        self.folders: dict[str, tuple[FolderIndex, dict[str, str], dict[str, str]]] = {}

    def node(self, zoo: ZooSettings, suffix: str, add: Add) -> Node:
        """The node whose artifact is the zoo table."""
        settings = keyed(zoo, exclude={"forward", "source", "mirror", "labels"})
        if isinstance(zoo, BuildSettings):
            reads = tuple(data_files(zoo.data)) if zoo.data else ()
            settings["data"] = [self.fingerprint(file, "zoo.data") for file in reads]
            return add(Node(build.STAGE, f"build{suffix}", zoo, {"zoo": settings}, reads=reads))
        if isinstance(zoo, FolderZoo):
            if (key := zoo.model_dump_json()) not in self.folders:
                self.folders[key] = _survey(zoo)
            listing, content, evidence = self.folders[key]
            reads = (zoo.source / listing.entries[0].name,)
            own = ingest_settings(listing, content)
            return add(Node(ingest.STAGE, f"ingest{suffix}", listing, own, reads=reads, evidence=evidence))
        assert isinstance(zoo, PublishedZoo)
        fetched = add(Node(fetch.STAGE, f"fetch{suffix}", zoo, {"zoo": self._archives(zoo)}))
        reads = tuple(zoo.source / each.name for each in zoo.files) if zoo.source else ()
        return add(
            Node(ingest.STAGE, f"ingest{suffix}", zoo, {"zoo": settings}, {"fetch": fetched}, reads=reads)
        )

    def _archives(self, zoo: PublishedZoo) -> dict[str, object]:
        names = [each.name for each in zoo.files]
        own = {"files": names, "verify": zoo.verify, "mirror": zoo.mirror, "source": None}
        if not zoo.source:
            return own
        if missing := [name for name in names if not (zoo.source / name).is_file()]:
            raise InputError(
                f"zoo.source: {zoo.source} has no {missing[0]}. It needs:{fetch.where_from(zoo)}"
            )
        return own | {
            "mirror": None,
            "source": [self.fingerprint(zoo.source / name, "zoo.source") for name in names],
        }


def _survey(zoo: FolderZoo) -> tuple[FolderIndex, dict[str, str], dict[str, str]]:
    """The listing, what its files add to the key, and the node's `evidence`.

    The labels enter the key as they were understood, so saving the table another way changes nothing.
    """
    listing = index_folder(zoo)
    prints = fingerprints([zoo.source / entry.name for entry in listing.entries], "zoo.source")
    content = {"source": digest(prints)}
    if factory := zoo.architecture.import_path:
        content["code"] = code_fingerprint(factory, "zoo.architecture.factory")
    stats = [(name, os.stat(zoo.source / name)) for name in listing.files]
    evidence = {
        "zoo.labels": fingerprint(zoo.labels, "zoo.labels"),
        "zoo.source": digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]),
    }
    return listing, content, evidence
