"""Keep a large checkpoint by reference, and read it again when its weights are needed."""

from pathlib import Path

import numpy as np

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.settings import mistakes_named
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork, load_network
from hiddenprobe.io.folders.parts import files_of, local_checkpoint
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.references import Reference, digest_of
from hiddenprobe.networks.registry import parse_config

MAX_STORED_BYTES = 16 * 2**20  # of a network's float32 weights, above which a table holds a reference


def reference_if_large(network: LoadedNetwork, file: Path | Location) -> Reference | None:
    """Return what a table is to hold in place of the weights that were read from `file`, if anything."""
    if network.weights.nbytes <= MAX_STORED_BYTES:
        return network.reference
    assert network.config
    settings = {key: value for key, value in network.config.given().items() if key != "factory"}
    return Reference(path=str(file), digest=digest_of(files_of(local_checkpoint(file))), settings=settings)


def parse_reference(text: str) -> Reference:
    with mistakes_named("weights_reference"):
        return Reference.model_validate_json(text)


def read_weights(reference: Reference, architecture: Architecture) -> np.ndarray:
    """Return the flat weights. Any code that reads them is the architecture's, and never the reference's."""
    factory = architecture.import_path
    settings = {**reference.settings, "family": architecture.family, "factory": factory}
    try:
        file = local_checkpoint(reference.path)
        reference.check_unchanged(files_of(file))
        weights = load_network(file, reference.path, parse_config(settings), 2**62).weights
    except Unreadable as error:
        raise InputError(f"{reference.path}: {error}.") from None
    if len(weights) != architecture.size:
        raise InputError(
            f"{reference.path} has {len(weights)} weights; its architecture has {architecture.size}."
        )
    return weights
