"""Open a sample of a folder's checkpoints, so that planning can tell what its networks are like."""

import math
from statistics import mode
from typing import NamedTuple

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.folders.parts import in_batches
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.folder.index import FolderIndex, index_folder
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.properties import ZooProperties

MAX_OPENED = 64  # checkpoints at most, spread over the folder


class CheckpointSample(NamedTuple):
    networks: list[LoadedNetwork]
    refused: list[str]  # a message for each checkpoint that could not be read


def open_sample(folder: FolderIndex) -> CheckpointSample:
    zoo, sample = folder.zoo, CheckpointSample([], [])
    spread = folder.entries[:: math.ceil(len(folder.entries) / MAX_OPENED)]
    for entry in next(in_batches(spread, lambda entry: zoo.source / entry.name, MAX_OPENED)):
        try:
            sample.networks.append(entry.load(zoo))
        except Unreadable as error:
            sample.refused.append(f"{entry.name}: {error}.")
    return sample


def sampled_properties(zoo: FolderZoo) -> ZooProperties:
    folder, family = index_folder(zoo), zoo.architecture.family
    if get_family(family).reads_folders:  # they are too slow to open; `pad` finds out the rest
        return ZooProperties(family=family)
    if zoo.architecture.import_path:  # opening one would import PyTorch, for which planning does not wait
        configs = {entry.config.model_dump_json(exclude={"input_shape"}) for entry in folder.entries}
        shape = folder.entries[0].config.given().get("input_shape", ())
        inputs = shape[0] if len(shape) == 1 else None
        return ZooProperties(family=family, uniform=len(configs) == 1, inputs=inputs)
    architectures = [network.architecture for network in open_sample(folder).networks]
    if not architectures:
        return ZooProperties(family=family)
    # Networks with other inputs or outputs are left for `ingest` to refuse by name.
    commonest = mode((architecture.input_shape, architecture.outputs) for architecture in architectures)
    return ZooProperties.of(
        [
            architecture
            for architecture in architectures
            if (architecture.input_shape, architecture.outputs) == commonest
        ]
    )
