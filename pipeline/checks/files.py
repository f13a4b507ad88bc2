"""Checks of checkpoints, archives and probes. Each raises InputError for what its stage would refuse."""

from collections.abc import Iterator

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import grouped_remarks
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.probes.given import read_probes
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.folder.sample import CheckpointSample
from hiddenprobe.zoo.info import check_same_interface, signature
from hiddenprobe.zoo.published.settings import PublishedZoo
from stages.fetch.checks import FileCheck
from stages.probes import ProbesConfig


def check_checkpoints(folder: FolderIndex, sample: CheckpointSample) -> Iterator[str]:
    """Yield warnings on how `ingest` will read the checkpoints, and on the first few that it leaves out."""
    networks, refused = sample
    if len(refused) > folder.zoo.max_rejected * len(folder.entries) or not networks:
        count = f"{len(refused)} of the {len(refused) + len(networks)} checkpoints that were opened"
        raise InputError("\n  ".join([f"{count} cannot be used:", *refused[:3]]))
    yield from (f"This will be left out: {reason}" for reason in refused[:3])
    yield from grouped_remarks((network.name, network.remarks) for network in networks)
    check_same_interface([(network.name, signature(network.architecture)) for network in networks])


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
