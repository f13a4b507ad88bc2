"""Keep a large checkpoint by reference, and read it again when its weights are needed."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.settings import mistakes_named
from hiddenprobe.io.checkpoint import LoadedNetwork, load_network
from hiddenprobe.io.folders.parts import files_of
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.networks.references import Reference, digest_of
from hiddenprobe.networks.registry import get_family, parse_config

MAX_STORED_BYTES = 16 * 2**20  # of a network's float32 weights, above which a table holds a reference


def reference_if_large(network: LoadedNetwork, file: Path, config: ArchitectureConfig) -> Reference | None:
    """Return what a table is to hold in place of the weights that were read from `file`, if anything."""
    if network.weights.nbytes <= MAX_STORED_BYTES:
        return network.reference
    settings = {key: value for key, value in config.given().items() if key != "factory"}
    return Reference(path=str(file.absolute()), digest=digest_of(files_of(file)), settings=settings)


def parse_reference(text: str) -> Reference:
    with mistakes_named("weights_reference"):
        return Reference.model_validate_json(text)


def read_weights(reference: Reference, architecture: Architecture) -> np.ndarray:
    """Return the flat weights. Any code that reads them is the architecture's, and never the reference's."""
    factory = get_family(architecture.family).config_of(architecture).import_path
    settings = {**reference.settings, "family": architecture.family, "factory": factory}
    file = Path(reference.path)
    reference.check_unchanged(files_of(file))
    try:
        weights = load_network(file, reference.path, parse_config(settings), 2**62).weights
    except Unreadable as error:
        raise InputError(f"{reference.path}: {error}.") from None
    if len(weights) != architecture.size:
        raise InputError(
            f"{reference.path} has {len(weights)} weights; its architecture has {architecture.size}."
        )
    return weights


def network_of_row(
    name: str, architecture: Architecture, weights: np.ndarray, reference: object
) -> LoadedNetwork:
    """Return a row of a zoo table. The caller must trust any code that the architecture names."""
    if isinstance(reference, str):
        if get_family(architecture.family).reads_folders:
            return LoadedNetwork(name, architecture, weights, reference=parse_reference(reference))
        weights = read_weights(parse_reference(reference), architecture)
    if weights.shape != (architecture.size,):
        raise InputError(f"{name} has {weights.size} weights; its architecture has {architecture.size}.")
    return LoadedNetwork(name, architecture, weights)


def batch_reader(
    rows: pa.Table, layouts: Sequence[Layout], device: torch.device
) -> Callable[[np.ndarray], NetworkBatch]:
    """Return a function from indices to their batch, for padded rows of which some are references."""
    references = [text and parse_reference(text) for text in rows["weights_reference"].to_pylist()]
    if get_family(layouts[0].architecture.family).reads_folders:
        return ReferenceBatch.of_references(layouts, references).to(device).take
    stored = arrow.rows_of(rows["weights"])

    def weights_of(row: int) -> np.ndarray:
        if not references[row]:
            return stored[row]
        return layouts[row].pad(read_weights(references[row], layouts[row].architecture))

    return lambda indices: NetworkBatch.of(
        [layouts[row] for row in indices], list(map(weights_of, indices))
    ).to(device)
