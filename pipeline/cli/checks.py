"""What a cheap look at the user's files can find wrong, before Ray starts and under `--dry-run`."""

from collections.abc import Iterator, Sequence
from importlib import import_module

from hiddenprobe.core.errors import InputError, remark
from hiddenprobe.core.keys import digest
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.registry import get_family
from hiddenprobe.probes import fixed
from hiddenprobe.zoo import table
from hiddenprobe.zoo.builders.data import load_data
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.folder.labels import FolderLabels
from hiddenprobe.zoo.folder.review import review_labels
from hiddenprobe.zoo.folder.sample import Sample, open_sample
from hiddenprobe.zoo.holdout import FROM_ARCHITECTURE, Holdout
from hiddenprobe.zoo.info import check_alike, signature
from hiddenprobe.zoo.published.settings import PublishedZoo
from pipeline.planning.nodes import Node, with_upstream
from pipeline.store.index import ArtifactIndex
from stages.fetch.checks import Check
from stages.support.summaries import PadSummary, ZooSummary


def review(
    nodes: Sequence[Node], pending: Sequence[Node], index: ArtifactIndex, dry_run: bool
) -> Iterator[str]:
    """Yield a warning for all that will be left out or is doubtful, and refuse what would fail.

    Only `pending` work can be refused. What the first stage of a real run checks in full is left to it.
    """
    reviewer, said = _Reviewer(index, dry_run), set()
    if index.file_is_foreign:
        yield f"{index.file} is not a record of a run, and is left alone. Runs will not say what changed."
    for node in with_upstream(nodes):
        for warning in reviewer.warnings(node, node in pending):
            if warning not in said:
                said.add(warning)
                yield warning


class _Reviewer:
    def __init__(self, index: ArtifactIndex, dry_run: bool) -> None:
        self.index, self.dry_run = index, dry_run
        self.samples: dict[Node, Sample] = {}
        self.fitted: set[FolderIndex] = set()
        self.joined: set[FolderLabels] = set()
        self.rehearsed: set[tuple[Node, Capture, bool]] = set()

    def warnings(self, node: Node, is_pending: bool) -> Iterator[str]:
        stage, config = node.stage.name, node.config
        if node.labels:
            yield from node.labels.remarks()
        elif isinstance(config, FolderIndex):
            yield from FolderLabels(config).remarks()
        if not is_pending:
            return
        if node.labels:
            yield from self._labels_joined(node, node.labels)
        if stage in ("fetch", "ingest", "build") and self.dry_run:
            yield from self._source(node)
        elif stage == "pad" and not node.labels:
            yield from _splits(node.inputs["zoo"].config, config.holdout)
        elif stage == "probes" and config.learner:
            yield from self._fit(node, config.learner)
        elif stage == "probes":
            self._bank(node)
        elif stage in ("sweep", "train"):
            yield from self._fit(node, config.method)
        elif stage == "transfer":
            trained, other = (
                pad.config.forward for pad in (node.inputs["train"].inputs["pad"], node.inputs["pad"])
            )
            if trained != other:
                yield f"transfer.{config.name} has 'forward: {other}', and the zoo 'forward: {trained}'."

    def _labels_joined(self, node: Node, labels: FolderLabels) -> Iterator[str]:
        if labels in self.joined:
            return
        self.joined.add(labels)
        yield from _splits(labels.folder, labels.holdout)
        source = node.inputs.get("pad", node).inputs["zoo"]
        status = self.index[source]
        if status.state != "done" or not status.artifact or source.key_holds_labels:
            return
        if ZooSummary.of(status.artifact).labels != digest(FolderLabels(labels.folder).identity()):
            yield (
                f"Fits read their labels and splits from {labels.folder.zoo.labels}. The zoo's tables "
                "are kept, with the labels that they were made with."
            )

    def _sample(self, source: Node) -> Sample:
        if source not in self.samples:
            self.samples[source] = open_sample(source.config)
        return self.samples[source]

    def _source(self, node: Node) -> Iterator[str]:
        zoo = node.config
        if isinstance(zoo, FolderIndex):
            networks, refused = self._sample(node)
            if len(refused) > zoo.zoo.max_rejected * len(zoo.entries) or not networks:
                count = f"{len(refused)} of the {len(refused) + len(networks)} checkpoints that were opened"
                raise InputError("\n  ".join([f"{count} cannot be used:", *refused[:3]]))
            yield from (f"This will be left out: {reason}" for reason in refused[:3])
            check_alike([(name, signature(architecture)) for name, architecture, _ in networks])
        elif isinstance(zoo, BuildSettings) and zoo.data:
            load_data.__wrapped__(zoo.data)
        elif node.stage.name == "fetch" and zoo.source:
            for source in zoo.files:
                file, check = Location.of(zoo.source) / source.name, Check(source, 0, verify=False)
                next(check.watch(file.chunks()), None)
                if fault := check.fault():
                    raise InputError(f"{file}: {fault}.")

    def _architecture(self, pad: Node) -> Architecture | None:
        """One of the zoo's, if that is known yet."""
        if self.index[pad].state == "done" and (artifact := self.index[pad].artifact):
            return PadSummary.of(artifact).zoo.architecture
        source = pad.inputs["zoo"]
        if isinstance(source.config, FolderIndex) and (networks := self._sample(source).networks):
            architectures = [architecture for _, architecture, _ in networks]
            return architectures[0] if len(set(map(signature, architectures))) == 1 else None
        return None

    def _bank(self, node: Node) -> None:
        config = node.config.probes
        if config.kind == "random":
            return
        architecture = self._architecture(node.inputs["pad"])
        if config.file and architecture:
            fixed.file_bank(architecture, config.file)
        elif config.file:
            fixed.read_probes(config.file)
        elif architecture:
            fixed.grid_bank(architecture, config.count)

    def _fit(self, node: Node, method: MethodSpec) -> Iterator[str]:
        if not node.labels:
            return
        source, listing = node.inputs["pad"].inputs["zoo"], node.labels.folder
        if node.stage.name == "sweep" and all(entry.split != "val" for entry in listing.entries):
            raise InputError("a sweep chooses on the validation split, and this zoo's is empty.")
        if listing not in self.fitted:
            self.fitted.add(listing)
            yield from _labels(listing)
        if listing.zoo.architecture.import_path and isinstance(method.settings, ProbingSettings):
            case = (source, method.settings.capture(), method.learns_probes)
            if case not in self.rehearsed and (networks := self._sample(source).networks):
                from hiddenprobe.io.networks import LoadedNetwork, batch_of

                self.rehearsed.add(case)
                family = get_family(listing.zoo.architecture.family)
                yield from family.rehearse(batch_of([LoadedNetwork(*networks[0])]), *case[1:])


def _labels(listing: FolderIndex) -> Iterator[str]:
    labels, splits = [entry.label for entry in listing.entries], [entry.split for entry in listing.entries]
    try:
        yield from review_labels(labels, splits, listing.task)
    except InputError as error:
        raise InputError(f"{listing.zoo.labels}: {error}") from None
    if "val" not in splits:
        yield "The val split is empty, so each fit keeps its last epoch and not its best."
    if "test" not in splits:
        yield "The test split is empty, so there will be no test scores."


def _splits(zoo: FolderIndex | BuildSettings | PublishedZoo, holdout: Holdout | None) -> Iterator[str]:
    """What `pad` would refuse."""
    if isinstance(zoo, FolderIndex):
        split_of: dict[str, str] = {}
        for entry in zoo.entries:
            if (first := split_of.setdefault(entry.group, entry.split)) != entry.split:
                raise InputError(
                    f"{zoo.zoo.labels}: the group '{entry.group}' lies in both {first} and {entry.split}."
                )
    if not holdout or holdout.column in FROM_ARCHITECTURE:
        return
    if not isinstance(zoo, FolderIndex):
        maker = zoo.recipe if isinstance(zoo, BuildSettings) else f"hiddenprobe.zoo.published.{zoo.reader}"
        holdout.source_column([*table.SCHEMA.names, *import_module(maker).EXTRAS])
        return
    holdout.source_column([*table.SCHEMA.names, *{name for entry in zoo.entries for name in entry.extras}])
    if holdout.column not in table.SCHEMA.names:
        present = {entry.extras.get(holdout.column) for entry in zoo.entries}
        absent = [value for value in holdout.values if value not in present]
        if len(absent) == len(holdout.values):
            raise InputError(f"holdout: no network has {holdout.column} among {absent}.")
        if absent:
            yield remark(f"holdout values that no network has as its {holdout.column}", absent)
