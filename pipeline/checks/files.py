"""Checks of checkpoints, archives and probes. Each raises InputError for what its stage would refuse."""

from pathlib import Path

import numpy as np

from hiddenprobe.core.errors import InputError, warnings_about
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.search import is_training_file
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import read_networks, usable
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.registry import get_family
from hiddenprobe.probes.given import read_probes
from hiddenprobe.probes.labels import ProbeTask, checked_labels
from hiddenprobe.zoo.checks import TooManyRejected, check_networks
from hiddenprobe.zoo.folder.index import FolderIndex, checked_folder
from hiddenprobe.zoo.folder.sample import open_sample, sample_sources
from hiddenprobe.zoo.published.settings import PublishedZoo
from stages.fetch.checks import FileCheck
from stages.ingest.folder import ADVICE
from stages.jobs.files import Artifact
from stages.jobs.summaries import inventory_of
from stages.probes import ProbesConfig


def check_ingested(folder: FolderIndex, ingest: Artifact) -> list[str]:
    """Hold the labels as they are now against what `ingest` found."""
    try:
        inventory = inventory_of(ingest)
        return (
            checked_folder(folder, inventory).warnings if folder.labels else check_networks(inventory, None)
        )
    except TooManyRejected as error:
        raise InputError(f"{error}\n{ADVICE} To read them again, run with '--from ingest --force'.") from None


def check_sample(folder: FolderIndex) -> list[str]:
    """Return what `ingest` will say, as far as the files' names and a sample of them tell."""
    sample, labels = open_sample(folder), folder.labels
    warnings = check_networks(sample, labels, folder.zoo.max_rejected)
    names = [source.name for source in folder.sources if labels and source.name not in labels.by_name]
    unlabelled = [name for name in names if not is_training_file(Path(name))]
    return warnings + warnings_about({"files without a label": unlabelled})


def rehearse(folder: FolderIndex, capture: Capture, learns_probes: bool) -> list[str]:
    """Try the user's own model on its first usable checkpoint."""
    from hiddenprobe.io.batches import batch_of

    config = folder.zoo.architecture
    results = read_networks(sample_sources(folder), config, folder.zoo.max_member_mb)
    network = next(usable(results, ReadingLog()), None)
    if not network:
        return check_sample(folder)  # which says why none can be used
    return get_family(config.family).rehearse(batch_of([network]), config, capture, learns_probes)


def check_archives(zoo: PublishedZoo) -> None:
    """Check the first bytes of the files that the user has already downloaded."""
    if not zoo.source:
        return
    for source in zoo.files:
        file, check = Location.of(zoo.source) / source.name, FileCheck(source, 0, verify=False)
        next(check.watch(file.chunks()), None)
        if problem := check.problem():
            raise InputError(f"{file}: {problem}.")


def check_bank(config: ProbesConfig, architecture: Architecture | None) -> None:
    """Check a file of probes or a grid, against the zoo's input shape if that is known."""
    if architecture:
        config.bank(architecture)
    elif config.file:
        read_probes(config.file, config.kind == "text")


def check_probe_labels(
    probes: ProbesConfig, architecture: Architecture | None, task: ProbeTask | None
) -> list[str]:
    assert probes.file
    count = len(read_probes(probes.file, probes.kind == "text"))
    checked_labels(np.array(probes.read_labels()), count, architecture, task, "probes.labels")
    return []
