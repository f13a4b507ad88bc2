"""What a folder zoo is like, from a quick look while planning."""

from statistics import mode
from typing import NamedTuple

import numpy as np

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.states import in_batches, read_state
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.registry import network_from_state_dict
from hiddenprobe.zoo.folder.index import FolderIndex, index_folder
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.properties import ZooProperties

OPENED = 64  # checkpoints at most, spread over the folder


class Sample(NamedTuple):
    networks: list[tuple[str, Architecture, np.ndarray]]  # name, architecture and weights
    refused: list[str]  # a sentence for each of the others


def open_sample(listing: FolderIndex) -> Sample:
    zoo, sample = listing.zoo, Sample([], [])
    spread = listing.entries[:: -(-len(listing.entries) // OPENED)]
    for entry in next(in_batches(spread, lambda entry: zoo.source / entry.name, OPENED)):
        try:
            state = read_state(zoo.source / entry.name, int(zoo.max_member_mb * 2**20))
            sample.networks.append((entry.name, *network_from_state_dict(state, entry.config)))
        except Unreadable as error:
            sample.refused.append(f"{entry.name}: {error}.")
    return sample


def sampled_properties(zoo: FolderZoo) -> ZooProperties:
    listing, family = index_folder(zoo), zoo.architecture.family
    if zoo.architecture.import_path:  # opening one would import PyTorch, for which planning does not wait
        configs = {entry.config.model_dump_json(exclude={"input_shape"}) for entry in listing.entries}
        return ZooProperties(family=family, uniform=len(configs) == 1)
    found = [architecture for _, architecture, _ in open_sample(listing).networks]
    if not found:
        return ZooProperties(family=family)
    usual = mode((each.input_shape, each.outputs) for each in found)  # `ingest` names any other
    return ZooProperties.of([each for each in found if (each.input_shape, each.outputs) == usual])
