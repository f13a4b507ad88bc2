"""Cheap checks of the user's files, made before Ray starts and under `--dry-run`."""

from collections.abc import Iterator, Sequence

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import digest
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.builders.data import load_data
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.folder.labels import FolderLabels
from hiddenprobe.zoo.folder.sample import CheckpointSample, open_sample
from hiddenprobe.zoo.info import signature
from hiddenprobe.zoo.predictions import open_table
from pipeline.checks.files import check_archives, check_bank, check_checkpoints
from pipeline.checks.labels import check_groups, check_holdout, check_labels
from pipeline.planning.nodes import Node, with_upstream
from pipeline.store.index import ArtifactIndex
from stages.jobs.summaries import PadSummary, ZooSummary


def check_inputs(
    nodes: Sequence[Node], pending: Sequence[Node], index: ArtifactIndex, dry_run: bool
) -> Iterator[str]:
    """Yield a warning for all that will be left out or is doubtful, and raise InputError for what would fail.

    Only `pending` work can be refused. What the first stage of a real run checks in full is left to it.
    """
    checker, seen = _NodeChecker(index, dry_run), set()
    if index.file_is_foreign:
        yield f"{index.file} is not a record of a run, and is left alone. Runs will not say what changed."
    for node in with_upstream(nodes):
        for warning in checker.check(node, node in pending):
            if warning not in seen:
                seen.add(warning)
                yield warning


class _NodeChecker:
    """The checks that each stage needs. What many nodes share is checked once."""

    def __init__(self, index: ArtifactIndex, dry_run: bool) -> None:
        self.index, self.dry_run = index, dry_run
        self.samples: dict[Node, CheckpointSample] = {}
        self.checked_folders: set[FolderIndex] = set()
        self.checked_joins: set[FolderLabels] = set()
        self.rehearsed: set[tuple[Node, Capture, bool]] = set()

    def check(self, node: Node, is_pending: bool) -> Iterator[str]:
        stage, config = node.stage.name, node.config
        if node.labels:
            yield from node.labels.remarks()
        elif isinstance(config, FolderIndex):
            yield from FolderLabels(config).remarks()
        if not is_pending:
            return
        if node.labels:
            yield from self._check_join(node, node.labels)
        if stage in ("fetch", "ingest", "build") and self.dry_run:
            yield from self._check_source(node)
        elif stage == "pad" and not node.labels:
            yield from check_holdout(node.inputs["zoo"].config, config.holdout)
        elif stage == "probes" and config.bank_method:
            yield from self._check_fit(node, config.bank_method)
        elif stage == "probes" and config.probes.kind != "random":
            check_bank(config.probes, self._known_architecture(node.inputs["pad"]))
        elif stage in ("sweep", "train"):
            yield from self._check_fit(node, config.method)
        elif stage == "external":
            open_table(config.file)
        elif stage == "transfer":
            trained_on = node.inputs["train"].inputs["pad"].config.forward
            if (forward := node.inputs["pad"].config.forward) != trained_on:
                yield f"transfer.{config.name} has 'forward: {forward}', and the zoo 'forward: {trained_on}'."

    def _check_join(self, node: Node, labels: FolderLabels) -> Iterator[str]:
        if labels in self.checked_joins:
            return
        self.checked_joins.add(labels)
        check_groups(labels.folder)
        yield from check_holdout(labels.folder, labels.holdout)
        source = node.inputs.get("pad", node).inputs["zoo"]
        status = self.index[source]
        if status.state != "done" or not status.artifact:
            return
        if ZooSummary.of(status.artifact).labels != digest(FolderLabels(labels.folder).identity()):
            yield (
                f"Fits read their labels and splits from {labels.folder.zoo.labels}. The zoo's tables "
                "are kept, with the labels that they were made with."
            )

    def _check_source(self, node: Node) -> Iterator[str]:
        config = node.config
        if isinstance(config, FolderIndex):
            yield from check_checkpoints(config, self._sample(node))
        elif isinstance(config, BuildSettings) and config.data:
            load_data.__wrapped__(config.data)  # without its cache, which would keep the images
        elif node.stage.name == "fetch":
            check_archives(config)

    def _check_fit(self, node: Node, method: MethodSpec) -> Iterator[str]:
        if not node.labels:
            return
        source, folder = node.inputs["pad"].inputs["zoo"], node.labels.folder
        if node.stage.name == "sweep" and all(entry.split != "val" for entry in folder.entries):
            raise InputError("a sweep chooses on the validation split, and this zoo's is empty.")
        if folder not in self.checked_folders:
            self.checked_folders.add(folder)
            yield from check_labels(folder)
        if folder.zoo.architecture.import_path and isinstance(method.settings, ProbingSettings):
            capture = method.settings.capture()
            rehearsal = (source, capture, method.learns_probes)
            if rehearsal not in self.rehearsed and (networks := self._sample(source).networks):
                from hiddenprobe.io.networks import batch_of

                self.rehearsed.add(rehearsal)
                family, batch = get_family(folder.zoo.network_family), batch_of(networks[:1])
                yield from family.rehearse(batch, folder.zoo.architecture, capture, method.learns_probes)

    def _sample(self, source: Node) -> CheckpointSample:
        if source not in self.samples:
            self.samples[source] = open_sample(source.config)
        return self.samples[source]

    def _known_architecture(self, pad: Node) -> Architecture | None:
        """Return one of the zoo's architectures, if any is known before it is read."""
        if self.index[pad].state == "done" and (artifact := self.index[pad].artifact):
            return PadSummary.of(artifact).zoo.architecture
        source = pad.inputs["zoo"]
        if isinstance(source.config, FolderIndex) and (networks := self._sample(source).networks):
            architectures = [network.architecture for network in networks]
            return architectures[0] if len(set(map(signature, architectures))) == 1 else None
        return None
