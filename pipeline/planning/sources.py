"""The first stages of a plan: those that make a zoo table, each keyed by the user's files that it reads."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import digest
from hiddenprobe.io.folders.parts import all_files_of, files_of
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.builders.data import data_files
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.folder.index import FolderIndex, index_folder
from hiddenprobe.zoo.folder.labels import FolderLabels
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.settings import ZooSettings
from pipeline.planning.fingerprints import code_fingerprint, fingerprint, fingerprints
from pipeline.planning.nodes import Node
from stages import build, fetch, ingest

Add = Callable[[Node], Node]
# The settings of a folder zoo that decide its labels and splits, and so enter only the keys of fits.
LABEL_SETTINGS = {"target", "task", "decimal", "val_share", "test_share", "seed"}


@dataclass(frozen=True)
class Labelling:
    """What a folder's labels add to a node that reads them. It is empty for any other zoo."""

    labels: FolderLabels | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    evidence: Mapping[str, str] = field(default_factory=dict)

    def apply(self, node: Node) -> Node:
        return replace(
            node, settings={**self.settings, **node.settings}, evidence=self.evidence, labels=self.labels
        )


class Sources:
    """The maker of those nodes. It reads each file once, however many values a study has."""

    def __init__(self) -> None:
        self.fingerprint = cache(fingerprint)
        self.ingests: dict[str, Node] = {}  # of folders, by their settings

    def node(self, zoo: ZooSettings, suffix: str, add: Add) -> Node:
        """Return the node whose artifact is the zoo table."""
        if isinstance(zoo, FolderZoo):
            return add(replace(self.folder_ingest(zoo), name=f"ingest{suffix}"))
        settings = zoo.model_dump(mode="json", exclude={"forward", "source", "mirror"})
        if isinstance(zoo, BuildSettings):
            reads = tuple(data_files(zoo.data)) if zoo.data else ()
            settings["data"] = [self.fingerprint(file, "zoo.data") for file in reads]
            return add(Node(build.STAGE, f"build{suffix}", zoo, {"zoo": settings}, reads=reads))
        assert isinstance(zoo, PublishedZoo)
        fetched = add(Node(fetch.STAGE, f"fetch{suffix}", zoo, {"zoo": self._archives(zoo)}))
        reads = tuple(zoo.source / source.name for source in zoo.files) if zoo.source else ()
        return add(
            Node(ingest.STAGE, f"ingest{suffix}", zoo, {"zoo": settings}, {"fetch": fetched}, reads=reads)
        )

    def folder_ingest(self, zoo: FolderZoo) -> Node:
        if (settings := zoo.model_dump_json()) not in self.ingests:
            self.ingests[settings] = _ingest_node(index_folder(zoo))
        return self.ingests[settings]

    def labelling(self, zoo: ZooSettings, holdout: Holdout | None) -> Labelling:
        if not isinstance(zoo, FolderZoo) or not zoo.labels:
            return Labelling()
        ingest_node = self.folder_ingest(zoo)
        labels = FolderLabels(ingest_node.config, holdout)
        # The labels enter the key as they were understood, so saving the table another way changes nothing.
        settings = zoo.model_dump(mode="json", include=LABEL_SETTINGS) | {"labels": digest(labels.identity())}
        return Labelling(
            labels, {"zoo": settings}, {"zoo.labels": self.fingerprint(zoo.labels, "zoo.labels")}
        )

    def _archives(self, zoo: PublishedZoo) -> dict[str, object]:
        names = [source.name for source in zoo.files]
        settings = {"files": names, "verify": zoo.verify, "mirror": zoo.mirror, "source": None}
        if not zoo.source:
            return settings
        if missing := [name for name in names if not (zoo.source / name).is_file()]:
            raise InputError(
                f"zoo.source: {zoo.source} has no {missing[0]}. It needs:{fetch.describe_sources(zoo)}"
            )
        return settings | {
            "mirror": None,
            "source": [self.fingerprint(zoo.source / name, "zoo.source") for name in names],
        }


def _ingest_node(folder: FolderIndex) -> Node:
    """Return a folder's `ingest`. Its key holds the checkpoints and their configs, and no labels."""
    zoo = folder.zoo
    files = all_files_of(zoo.source / entry.name for entry in folder.entries if not entry.on_hub)
    configs = {id(entry.config): entry.config for entry in folder.entries}  # rows share a few of them
    config_keys = {
        number: config.model_dump(mode="json", exclude_none=True) for number, config in configs.items()
    }
    settings = zoo.model_dump(mode="json", exclude={"forward", "source", "labels", "units", *LABEL_SETTINGS})
    settings["source"] = digest(fingerprints(files, "zoo.source"))
    settings["networks"] = digest([(entry.name, config_keys[id(entry.config)]) for entry in folder.entries])
    if factory := zoo.architecture.import_path:
        settings["code"] = code_fingerprint(factory, "zoo.architecture.factory")
    if get_family(zoo.network_family).reads_folders:  # the tables then hold paths
        settings["folder"] = str(zoo.source)
        settings["models"] = digest(
            fingerprints(
                [file for model in zoo.architecture.folders for file in files_of(model) if file.is_file()],
                "zoo.architecture",
            )
        )
    present = all_files_of(zoo.source / name for name in folder.files)
    stats = [(os.path.relpath(file, zoo.source), os.stat(file)) for file in present]
    evidence = {
        "zoo.source": digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]),
        "zoo.networks": fingerprint(zoo.labels, "zoo.labels") if zoo.labels else "",
    }
    return Node(ingest.STAGE, "ingest", folder, {"zoo": settings}, reads=tuple(files[:1]), evidence=evidence)
