"""What a folder's networks are like, from a sample, for a plan that is made before they are ingested."""

import math
from functools import lru_cache

from hiddenprobe.io.read import read_networks
from hiddenprobe.io.sources import Source, in_shards
from hiddenprobe.networks.config import as_list
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.checks import interface_of, usual_interface
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.inventory import Inventory, NetworkFacts
from hiddenprobe.zoo.properties import ZooProperties

MAX_OPENED = 64  # checkpoints at most, spread over the folder


def sample_sources(folder: FolderIndex) -> list[Source]:
    """Return some of the checkpoints that have a label, or of all if the zoo has none."""
    sources = [
        source for source in folder.sources if not folder.labels or source.name in folder.labels.by_name
    ]
    return next(in_shards(sources[:: math.ceil(len(sources) / MAX_OPENED)], MAX_OPENED))


@lru_cache(maxsize=16)
def open_sample(folder: FolderIndex) -> Inventory:
    zoo = folder.zoo
    return Inventory.of(read_networks(sample_sources(folder), zoo.architecture, zoo.max_member_mb))


def sampled_properties(folder: FolderIndex) -> ZooProperties:
    config = folder.zoo.architecture
    # They are too slow to open, or are for the workers alone to fetch.
    if get_family(config.family).has_lazy_weights or any(source.objects for source in folder.sources):
        return folder.zoo.properties()
    if config.import_path:  # opening one would import PyTorch, for which planning does not wait
        settings = [config.given() | dict(source.settings) for source in sample_sources(folder)]
        shape = as_list(settings[0].get("input_shape", ()))
        is_uniform = len({repr(sorted((each | {"input_shape": None}).items())) for each in settings}) == 1
        return ZooProperties(
            family=config.family,
            uniform=is_uniform,
            inputs=shape[0] if len(shape) == 1 and isinstance(shape[0], int) else None,
        )
    networks = open_sample(folder).networks
    return properties_of(networks) if networks else folder.zoo.properties()


def properties_of(networks: list[NetworkFacts]) -> ZooProperties:
    """Networks with other inputs or outputs than most are passed over, for `check_networks` to name."""
    usual, architectures = usual_interface(networks), {facts.architecture for facts in networks}
    return ZooProperties.of([each for each in architectures if interface_of(each) == usual])
