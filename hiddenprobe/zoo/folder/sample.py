"""What a folder zoo is like, from a quick look while planning."""

from statistics import mode
from typing import NamedTuple

import numpy as np

from hiddenprobe.networks.architectures import Architecture
from hiddenprobe.zoo.files import Unreadable
from hiddenprobe.zoo.files.states import in_batches, read_state
from hiddenprobe.zoo.folder.assembly import assemble
from hiddenprobe.zoo.folder.listing import Listing, list_zoo
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.traits import Traits

OPENED = 64  # checkpoints at most, spread over the folder


class Sample(NamedTuple):
    networks: list[tuple[str, Architecture, np.ndarray]]  # name, architecture and weights
    refused: list[str]  # a sentence for each of the others


def open_sample(listing: Listing) -> Sample:
    zoo, sample = listing.zoo, Sample([], [])
    spread = listing.entries[:: -(-len(listing.entries) // OPENED)]
    for entry in next(in_batches(spread, lambda entry: zoo.source / entry.name, OPENED)):
        try:
            state = read_state(zoo.source / entry.name, int(zoo.max_member_mb * 2**20))
            sample.networks.append((entry.name, *assemble(state, entry.blueprint)))
        except Unreadable as error:
            sample.refused.append(f"{entry.name}: {error}.")
    return sample


def sampled_traits(zoo: FolderZoo) -> Traits:
    listing, family = list_zoo(zoo), zoo.architecture.family
    if family == "module":
        arguments = {str(entry.blueprint.arguments) for entry in listing.entries}
        return Traits(family=family, uniform=len(arguments) == 1)
    found = [architecture for _, architecture, _ in open_sample(listing).networks]
    if not found:
        return Traits(family=family)
    usual = mode((each.input_shape, each.outputs) for each in found)  # `ingest` names any other
    return Traits.of([each for each in found if (each.input_shape, each.outputs) == usual])
