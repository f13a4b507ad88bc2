"""The first stages of a plan: those that make a zoo table, each keyed by the user's files that it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import digest
from hiddenprobe.io.folders.parts import files_of
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.registry import get_family
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.zoo.builders.data import data_files
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.checks import misfits
from hiddenprobe.zoo.folder.index import FolderIndex, index_folder
from hiddenprobe.zoo.folder.sample import properties_of, sampled_properties
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.inventory import Inventory
from hiddenprobe.zoo.labels import labelled_networks
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.settings import ZooSettings
from pipeline.planning.fingerprints import code_fingerprint, fingerprint, fingerprints
from pipeline.planning.nodes import Node
from stages import build, fetch, ingest, pad
from stages.jobs.files import Artifact
from stages.jobs.stage import FolderLabels
from stages.jobs.summaries import inventory_of

Add = Callable[[Node], Node]
# The settings of a folder zoo that decide its labels and splits, and so enter only the keys of fits.
LABEL_SETTINGS = {"target", "task", "decimal", "val_share", "test_share", "seed"}


@dataclass(frozen=True)
class Labelling:
    """What a folder's labels add to a node that reads them. It is empty for any other zoo."""

    labels: FolderLabels | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    file_stamps: Mapping[str, str] = field(default_factory=dict)

    def apply(self, node: Node) -> Node:
        if not self.labels:
            return node
        return replace(
            node,
            settings={**self.settings, **node.settings},
            inputs={**node.inputs, "zoo": node.inputs["pad"].inputs["zoo"]},
            file_stamps=self.file_stamps,
            labels=self.labels,
            ignores_unlabelled=True,
        )


class ZooNodes:
    """The maker of those nodes. It reads each of the user's files once, however many plans it serves.

    Args:
        finished: Returns a node's artifact, if it is done.
        is_in_root: Whether a path is one that runs write. A folder of checkpoints may hold the root.
    """

    def __init__(
        self,
        finished: Callable[[Node], Artifact | None] = lambda node: None,
        is_in_root: Callable[[Path], bool] = lambda path: False,
    ) -> None:
        self.finished, self.is_in_root = finished, is_in_root
        self.fingerprint = cache(fingerprint)
        self.ingests: dict[str, Node] = {}  # of folders, by their settings

    def properties(self, zoo: ZooSettings) -> ZooProperties:
        """Return what chooses a method's defaults. A folder's are exact once it is ingested."""
        if not isinstance(zoo, FolderZoo):
            return zoo.properties()
        folder = self._ingest(zoo).config
        networks = labelled_networks(self._inventory(zoo), folder.labels)
        return properties_of(networks) if networks else sampled_properties(folder)

    def pad(
        self, zoo: ZooSettings, config: pad.PadConfig, holdout: Holdout | None, suffix: str, add: Add
    ) -> Node:
        """Return the zoo's `pad`, after adding all that it is made from."""
        settings: dict[str, Any] = {"pad": config.model_dump(mode="json"), "zoo": {"forward": zoo.forward}}
        if isinstance(zoo, FolderZoo):
            source = add(replace(self._ingest(zoo), name=f"ingest{suffix}"))
            left_out = misfits(self._inventory(zoo), source.config.labels)
            settings["zoo"]["misfits"] = left_out
            spec = pad.PadSpec(config, zoo.forward, is_folder=True, misfits=frozenset(left_out))
            node = Node(pad.STAGE, f"pad{suffix}", spec, settings, {"zoo": source})
            labels = FolderLabels(self._ingest(zoo).config, holdout)
            return add(replace(node, labels=labels, about_all_files=("zoo.misfits",)))
        if holdout:
            settings["holdout"] = holdout.model_dump(mode="json")
        inputs = {"zoo": self._build_or_download(zoo, suffix, add)}
        return add(
            Node(pad.STAGE, f"pad{suffix}", pad.PadSpec(config, zoo.forward, holdout), settings, inputs)
        )

    def labelling(self, zoo: ZooSettings, holdout: Holdout | None) -> Labelling:
        if not isinstance(zoo, FolderZoo) or not zoo.labels:
            return Labelling()
        folder: FolderIndex = self._ingest(zoo).config
        assert folder.labels
        # The labels enter the key as they were understood, so saving the table another way changes nothing.
        column = holdout.column if holdout else ""
        rows = [row._replace(extras={column: row.extras.get(column, "")}) for row in folder.labels.rows]
        understood = digest([rows, task_fields(folder.labels.task)])
        settings = {"zoo": zoo.model_dump(mode="json", include=LABEL_SETTINGS) | {"labels": understood}}
        labelled = [source for source in folder.sources if source.name in folder.labels.by_name]
        settings["zoo"] |= _describe_sources(labelled, _fingerprints_by_file(folder))
        if holdout:
            settings["holdout"] = holdout.model_dump(mode="json")
        stamps = {"zoo.labels": self.fingerprint(zoo.labels, "zoo.labels")}
        return Labelling(FolderLabels(folder, holdout), settings, stamps)

    def _ingest(self, zoo: FolderZoo) -> Node:
        settings = zoo.model_dump_json()
        if settings not in self.ingests:
            self.ingests[settings] = _ingest_node(index_folder(zoo, self.is_in_root))
        return self.ingests[settings]

    def _inventory(self, zoo: FolderZoo) -> Inventory:
        artifact = self.finished(self._ingest(zoo))
        return inventory_of(artifact) if artifact else Inventory()

    def _build_or_download(self, zoo: ZooSettings, suffix: str, add: Add) -> Node:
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


@lru_cache(maxsize=16)
def _fingerprints_by_file(folder: FolderIndex) -> dict[Path, str | None]:
    files = [file for source in folder.sources for file in source.files()]
    return dict(zip(files, fingerprints(files), strict=True))


def _describe_sources(sources: list[Source], by_file: Mapping[Path, str | None]) -> dict[str, str]:
    return {
        "source": digest({source.name: [by_file[file] for file in source.files()] for source in sources}),
        "settings_by_file": digest({source.name: source.settings for source in sources if source.settings}),
    }


def _ingest_node(folder: FolderIndex) -> Node:
    """Return a folder's `ingest`. Its key holds every checkpoint and its settings, and no labels."""
    zoo, by_file = folder.zoo, _fingerprints_by_file(folder)
    settings = zoo.model_dump(mode="json", include={"name", "architecture", "max_member_mb"})
    settings |= _describe_sources(folder.sources, by_file)
    if zoo.architecture.import_path:
        settings["code"] = code_fingerprint(zoo.architecture.import_path, "zoo.architecture.factory")
    if get_family(zoo.network_family).has_lazy_weights:  # the tables then hold paths
        shared_files = [
            file for model in zoo.architecture.folders for file in files_of(model) if file.is_file()
        ]
        settings |= {"folder": str(zoo.source), "models": digest(fingerprints(shared_files))}
    node = Node(ingest.STAGE, "ingest", folder, {"zoo": settings}, reads=tuple(by_file)[:1])
    return replace(node, about_all_files=("zoo.source", "zoo.settings_by_file"))
