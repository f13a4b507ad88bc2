"""Cheap checks of the user's files, made before Ray starts and under `--dry-run`."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.builders.data import load_data
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.checks import check_labels, interface_of
from hiddenprobe.zoo.folder.index import FolderIndex, checked_folder
from hiddenprobe.zoo.folder.sample import open_sample
from hiddenprobe.zoo.predictions import open_table
from pipeline.checks.files import (
    check_archives,
    check_bank,
    check_ingested,
    check_probe_labels,
    check_sample,
    rehearse,
)
from pipeline.checks.holdouts import check_holdout
from pipeline.planning.nodes import Node, with_upstream
from pipeline.store.index import ArtifactIndex
from stages.external import ExternalSpec
from stages.jobs.summaries import PadSummary, inventory_of


def check_inputs(
    nodes: Sequence[Node], pending: Sequence[Node], index: ArtifactIndex, dry_run: bool
) -> Iterator[str]:
    """Yield a warning for all that will be left out, and raise InputError for what would fail.

    Only `pending` work can be refused. What the first stage of a real run checks in full is left to it.
    """
    checker = _NodeChecker(index, dry_run)
    if index.record.is_foreign:
        file = index.record.file
        yield f"{file} is not a record of a run, and is left alone. Runs will not say what changed."
    for node in with_upstream(nodes):
        yield from checker.check(node, node in pending)


class _NodeChecker:
    """The checks that each stage needs. What many nodes share is checked once."""

    def __init__(self, index: ArtifactIndex, dry_run: bool) -> None:
        self.index, self.dry_run = index, dry_run
        self.checked: set[tuple[object, ...]] = set()

    def once(self, check: Callable[..., Iterable[str]], *arguments: object) -> Iterable[str]:
        if (check, *arguments) in self.checked:
            return ()
        self.checked.add((check, *arguments))
        return check(*arguments)

    def check(self, node: Node, is_pending: bool) -> Iterator[str]:
        stage, config = node.stage.name, node.config
        if isinstance(config, FolderIndex):
            yield from self._check_folder(config, node, is_pending)
        elif node.labels:  # a study's labels may differ from those of the `ingest` that it shares
            yield from self._check_folder(node.labels.folder, node.inputs["zoo"], is_pending=False)
        if not is_pending:
            return
        if node.labels and node.labels.folder.labels:
            yield from self.once(check_holdout, node.labels.folder.labels, node.labels.holdout)
        if stage in ("rank", "sweep", "train") and "probes" in node.inputs:
            probes = node.inputs["probes"].config.probes
            task = config.config.task if stage == "rank" else None
            if probes.labels:
                yield from self.once(
                    check_probe_labels, probes, self._known_architecture(node.inputs["pad"]), task
                )
        if isinstance(config, BuildSettings) and config.data and self.dry_run:
            load_data.__wrapped__(config.data)  # without its cache, which would keep the images
        elif stage == "fetch" and self.dry_run:
            check_archives(config)
        elif stage == "pad" and not node.labels:
            yield from check_holdout(node.inputs["zoo"].config, config.holdout)
        elif stage == "probes" and config.bank_method:
            yield from self._check_fit(node, config.bank_method)
        elif stage == "probes" and config.probes.kind != "random":
            check_bank(config.probes, self._known_architecture(node.inputs["pad"]))
        elif stage in ("sweep", "train"):
            yield from self._check_fit(node, config.method)
        elif stage == "compare" and node.labels and node.labels.folder.zoo.architecture.import_path:
            yield from self.once(rehearse, node.labels.folder, Capture(), False)
        elif isinstance(config, ExternalSpec):
            open_table(config.file)
        elif stage == "transfer":
            trained_on = node.inputs["train"].inputs["pad"].config.forward
            if (forward := node.inputs["pad"].config.forward) != trained_on:
                yield f"transfer.{config.name} has 'forward: {forward}', and the zoo 'forward: {trained_on}'."

    def _check_folder(self, folder: FolderIndex, ingest: Node, is_pending: bool) -> Iterator[str]:
        yield from folder.log.warnings()
        status = self.index[ingest]
        if status.state == "done" and status.artifact and not is_pending:
            yield from self.once(check_ingested, folder, status.artifact)
        elif self.dry_run:
            yield from self.once(check_sample, folder)

    def _check_fit(self, node: Node, method: MethodSpec) -> Iterator[str]:
        if not node.labels or not node.labels.folder.labels:
            return
        folder, labels = node.labels.folder, node.labels.folder.labels
        ingest = self.index[node.inputs["zoo"]]
        if ingest.state == "done" and ingest.artifact:
            labels = checked_folder(folder, inventory_of(ingest.artifact)).labels
        has_val = (
            any(row.split == "val" for row in labels.rows) if labels.has_splits else folder.zoo.val_share
        )
        if node.stage.name == "sweep" and not has_val:
            raise InputError("a sweep chooses on the validation split, and this zoo's is empty.")
        yield from self.once(check_labels, labels)
        if folder.zoo.architecture.import_path and isinstance(method.settings, ProbingSettings):
            yield from self.once(rehearse, folder, method.settings.capture(), method.learns_probes)

    def _known_architecture(self, pad: Node) -> Architecture | None:
        """Return one of the zoo's architectures, if any is known before it is read."""
        status, source = self.index[pad], pad.inputs["zoo"].config
        if status.state == "done" and status.artifact:
            return PadSummary.of(status.artifact).zoo.architecture
        networks = open_sample(source).networks if isinstance(source, FolderIndex) else []
        is_alike = len({interface_of(facts.architecture) for facts in networks}) == 1
        return networks[0].architecture if is_alike else None
