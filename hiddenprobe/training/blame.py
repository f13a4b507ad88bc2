"""When a fit or a prediction is not finite, find the networks that are to blame."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hiddenprobe.core.errors import RunError, listed
from hiddenprobe.methods.base import Batch, Overflow
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.trace import Trace
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.zoo.oversized import OVERSIZED, oversized


def blame_oversized(*splits: SplitDataset) -> str | None:
    """Return a sentence that names the networks which dwarf the others in these splits, if there are any."""
    names, sizes = [], []
    for split in splits:
        networks = split.source or split
        names += networks.rows["model_id"].to_pylist()
        sizes += [size for batch in networks.batches(32) for size in _largest_values(batch)]
    if culprits := [f"{name} ({size:.0e})" for name, size in oversized(names, sizes).items()]:
        return f"the zoo has {OVERSIZED}: {listed(culprits, 5)}. Leave those out."
    return None


@contextmanager
def blaming_overflows(split: SplitDataset) -> Iterator[None]:
    """Add the cause to a model's `Overflow`."""
    try:
        yield
    except Overflow as error:
        raise RunError(f"{error}: {blame_oversized(split) or 'responses overflow.'}") from None


def _largest_values(batch: Batch) -> list[float]:
    if isinstance(batch, Trace):
        return torch.cat([batch.output.flatten(1), batch.hidden.flatten(1)], 1).abs().amax(1).tolist()
    assert isinstance(batch, NetworkBatch)
    return [max(float(tensor.abs().max()) for tensor in batch.tensors(row)) for row in range(len(batch))]
