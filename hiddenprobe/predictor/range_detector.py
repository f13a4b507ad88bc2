"""The range of the networks that a predictor was trained on, by a few measures of their size."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from hiddenprobe.methods.base import Batch
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.reference_batch import without_repeats
from hiddenprobe.networks.trace import Trace

MARGIN = 3  # a measure this many times beyond the range is far outside it
FLOOR = 1e-6  # below it, sizes differ only by rounding


def _measures(batch: Batch) -> Tensor:
    """Return (B, 4) logarithms of root mean squares."""
    if isinstance(batch, Trace):
        sizes = _trace_sizes(batch)
    else:
        assert isinstance(batch, NetworkBatch)
        sizes = torch.stack([_weight_sizes(batch.tensors(row)) for row in range(len(batch))])
    return sizes.clamp(min=FLOOR).log().float()


def _trace_sizes(trace: Trace) -> Tensor:
    """Return the size of the outputs and of their changes between probes, then the same of hidden units."""
    output, hidden = trace.output.double(), trace.hidden.double().transpose(1, 2).flatten(2)
    real_units_fraction = (trace.layer >= 0).sum(1).clamp(min=1) / max(1, trace.hidden.shape[1])
    mean_squares = [
        squares.flatten(1).sum(1) / max(1, squares[0].numel()) / real_fraction
        for values, real_fraction in ((output, 1), (hidden, real_units_fraction))
        for squares in (values.square(), (values - values.mean(1, keepdim=True)).square())
    ]
    return torch.stack(mean_squares, 1).sqrt()


def _weight_sizes(tensors: Sequence[Tensor]) -> Tensor:
    """Return the size of all of a network's weights, of the largest, and of its first and last matrices."""
    mean_squares, largest, counts, matrices = [], [], [], []
    for tensor in tensors:  # one at a time, since those of a large model are computed as they are needed
        squares = without_repeats(tensor).double().square()
        mean_squares.append(squares.mean())
        largest.append(squares.max())
        counts.append(tensor.numel())
        if tensor.ndim > 1:
            matrices.append(mean_squares[-1])
    overall = torch.stack([mean * count for mean, count in zip(mean_squares, counts, strict=True)]).sum()
    first, last = (matrices or mean_squares)[0], (matrices or mean_squares)[-1]
    return torch.stack([overall / sum(counts), torch.stack(largest).max(), first, last]).sqrt()


class RangeDetector(nn.Module):
    """The least and the greatest of each measure. It takes batches as `Model.to_input` returns them."""

    bounds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor([[-math.inf] * 4, [math.inf] * 4]))

    @torch.no_grad()
    def fit(self, batches: Iterable[Batch]) -> None:
        measures = torch.cat([_measures(batch) for batch in batches])
        self.bounds.copy_(torch.stack([measures.amin(0), measures.amax(0)]))

    def forward(self, batch: Batch) -> Tensor:
        """Return (B,): whether each network lies within the margin."""
        measures, margin = _measures(batch), math.log(MARGIN)
        return ((measures >= self.bounds[0] - margin) & (measures <= self.bounds[1] + margin)).all(1)
