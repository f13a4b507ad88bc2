"""The first stages of a plan: those that make a zoo table, each keyed by the user's files that it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from hiddenprobe.core.buckets import is_in_bucket, listing
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import digest
from hiddenprobe.core.storage import Location
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.registry import get_family
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.zoo import inventory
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
from pipeline.planning.fingerprints import NO_FILES, Fingerprints, code_fingerprint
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
    """

    def __init__(self, finished: Callable[[Node], Artifact | None] = lambda node: None) -> None:
        self.finished = finished
        self.fingerprints = cache(Fingerprints.of)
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
        settings["zoo"]["label_range"] = zoo.label_range
        spec = pad.PadSpec(config, zoo.forward, holdout, zoo.label_range)
        inputs = {"zoo": self._build_or_download(zoo, suffix, add)}
        return add(Node(pad.STAGE, f"pad{suffix}", spec, settings, inputs))

    def labelling(self, zoo: ZooSettings, holdout: Holdout | None) -> Labelling:
        if not isinstance(zoo, FolderZoo) or not zoo.has_labels:
            return Labelling()
        folder: FolderIndex = self._ingest(zoo).config
        assert folder.labels
        # The labels enter the key as they were understood, so saving the table another way changes nothing.
        column = holdout.column if holdout else ""
        rows = [row._replace(extras={column: row.extras.get(column, "")}) for row in folder.labels.rows]
        understood = digest([rows, task_fields(folder.labels.task)])
        settings = {"zoo": zoo.model_dump(mode="json", include=LABEL_SETTINGS) | {"labels": understood}}
        labelled = [source for source in folder.sources if source.name in folder.labels.by_name]
        settings["zoo"] |= _describe_sources(labelled, folder)
        if holdout:
            settings["holdout"] = holdout.model_dump(mode="json")
        stamps = {}
        if isinstance(zoo.labels, Path):
            stamps["zoo.labels"] = str(*self.fingerprints((zoo.labels,), "zoo.labels").in_order())
        return Labelling(FolderLabels(folder, holdout), settings, stamps)

    def _ingest(self, zoo: FolderZoo) -> Node:
        settings = zoo.model_dump_json()
        if settings not in self.ingests:
            self.ingests[settings] = _ingest_node(index_folder(zoo))
        return self.ingests[settings]

    def _inventory(self, zoo: FolderZoo) -> Inventory:
        artifact = self.finished(self._ingest(zoo))
        return inventory_of(artifact) if artifact else Inventory()

    def _build_or_download(self, zoo: ZooSettings, suffix: str, add: Add) -> Node:
        settings = zoo.model_dump(mode="json", exclude={"forward", "source", "mirror"})
        if isinstance(zoo, BuildSettings):
            reads = self.fingerprints(tuple(data_files(zoo.data)) if zoo.data else (), "zoo.data")
            settings["data"] = reads.in_order()
            return add(Node(build.STAGE, f"build{suffix}", zoo, {"zoo": settings}, reads=reads))
        assert isinstance(zoo, PublishedZoo)
        names, reads = [source.name for source in zoo.files], self._own_archives(zoo)
        origin = (
            {"mirror": None, "source": reads.in_order()}
            if zoo.source
            else {"mirror": zoo.mirror, "source": None}
        )
        fetched = add(
            Node(
                fetch.STAGE, f"fetch{suffix}", zoo, {"zoo": {"files": names, "verify": zoo.verify, **origin}}
            )
        )
        return add(
            Node(ingest.STAGE, f"ingest{suffix}", zoo, {"zoo": settings}, {"fetch": fetched}, reads=reads)
        )

    def _own_archives(self, zoo: PublishedZoo) -> Fingerprints:
        if not zoo.source:
            return NO_FILES
        files = tuple(zoo.source / source.name for source in zoo.files)
        if missing := [file.relative_to(zoo.source) for file in files if not file.is_file()]:
            raise InputError(
                f"zoo.source: {zoo.source} has no {missing[0]}. It needs:{fetch.describe_sources(zoo)}"
            )
        return self.fingerprints(files, "zoo.source")


@lru_cache(maxsize=16)
def _files_by_network(folder: FolderIndex) -> dict[str, list[Path]]:
    """Return all that each checkpoint is read from: its own files, and those of any base or tokenizer."""
    family, config = get_family(folder.zoo.network_family), folder.zoo.architecture
    return {
        source.name: [*source.files(), *family.further_files(source.location, config)]
        for source in folder.sources
        if isinstance(source.location, Path)
    }


@lru_cache(maxsize=16)
def _fingerprints(folder: FolderIndex) -> Fingerprints:
    return Fingerprints.of(file for files in _files_by_network(folder).values() for file in files)


def _describe_sources(sources: list[Source], folder: FolderIndex) -> dict[str, str]:
    files, digests = _files_by_network(folder), _fingerprints(folder).digests
    contents = {
        source.name: [*(digests[file] for file in files.get(source.name, ())), *source.objects.values()]
        for source in sources
    }
    return {
        "source": digest(contents),
        "settings_by_file": digest({source.name: source.settings for source in sources if source.settings}),
    }


def _ingest_node(folder: FolderIndex) -> Node:
    """Return a folder's `ingest`. Its key holds every checkpoint and its settings, and no labels."""
    zoo = folder.zoo
    settings = zoo.model_dump(mode="json", include={"name", "architecture", "max_member_mb"})
    settings |= _describe_sources(folder.sources, folder) | {"list_version": inventory.FORMAT_VERSION}
    if zoo.architecture.import_path:
        settings["code"] = code_fingerprint(zoo.architecture.import_path, "zoo.architecture.factory")
    if get_family(zoo.network_family).has_lazy_weights:  # its architectures then hold the paths of bases
        settings["folder"] = str(zoo.source)
    # Further models in a bucket, such as a base.
    if addresses := sorted(filter(is_in_bucket, zoo.architecture.given().values())):
        settings["further_models"] = digest([listing(Location.of(address)) for address in addresses])
    if (version := get_family(zoo.network_family).version) > 1:
        settings["family_version"] = version
    node = Node(ingest.STAGE, "ingest", folder, {"zoo": settings}, reads=_fingerprints(folder))
    return replace(node, about_all_files=("zoo.source", "zoo.settings_by_file"))
