"""Stack networks that have been read, so that they run together."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.batching import in_batches
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.references import parse_reference, read_weights
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.networks.registry import get_family


def batched(
    networks: Iterable[LoadedNetwork], max_count: int, max_bytes: int | None = None
) -> Iterator[list[LoadedNetwork]]:
    return in_batches(networks, lambda network: network.weights.nbytes, max_count, max_bytes)


def batch_of(loaded: Sequence[LoadedNetwork]) -> NetworkBatch:
    """Return the networks as one unpadded batch."""
    layouts = [Layout.unpadded(network.architecture) for network in loaded]
    references = [network.reference for network in loaded if network.reference]
    if references:
        return ReferenceBatch.of_references(layouts, references)
    return NetworkBatch.of(layouts, [network.weights for network in loaded])


def batch_reader(
    rows: pa.Table, layouts: Sequence[Layout], device: torch.device
) -> Callable[[np.ndarray], NetworkBatch]:
    """Return a function from indices to their batch, for padded rows of which some are references."""
    references = [text and parse_reference(text) for text in rows["weights_reference"].to_pylist()]
    if get_family(layouts[0].architecture.family).has_lazy_weights:
        return ReferenceBatch.of_references(layouts, references).to(device).take
    stored = arrow.rows_of(rows["weights"])

    def weights_of(row: int) -> np.ndarray:
        if not references[row]:
            return stored[row]
        return layouts[row].pad(read_weights(references[row], layouts[row].architecture))

    return lambda indices: NetworkBatch.of(
        [layouts[row] for row in indices], list(map(weights_of, indices))
    ).to(device)
