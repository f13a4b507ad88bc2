"""The range of the networks that a predictor was trained on, by a few measures of their size."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hiddenprobe.methods.base import Batch, ProbingModel
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.trace import Trace

MARGIN = 3  # a measure this many times beyond the range is far outside it
FLOOR = 1e-6  # below it, sizes differ only by rounding


def _measures(batch: Batch) -> Tensor:
    """(B, 4) logarithms. Of a trace: the size of outputs and of hidden responses, and of their changes from
    probe to probe. Of weights: the size of all, of the largest, and of the first and the last matrix."""
    if isinstance(batch, Trace):
        output, hidden = batch.output.double(), batch.hidden.double().transpose(1, 2).flatten(2)
        share = (batch.layer >= 0).sum(1).clamp(min=1) / max(1, batch.hidden.shape[1])
        squares = [
            each.flatten(1).sum(1) / max(1, each[0].numel()) / used
            for part, used in ((output, 1), (hidden, share))
            for each in (part.square(), (part - part.mean(1, keepdim=True)).square())
        ]
        sizes = torch.stack(squares, 1).sqrt()
    else:
        assert isinstance(batch, NetworkBatch)
        sizes = torch.stack([_of_weights(batch.tensors(row)) for row in range(len(batch))])
    return sizes.clamp(min=FLOOR).log().float()


def _of_weights(tensors: list[Tensor]) -> Tensor:
    squares = torch.cat([each.flatten() for each in tensors]).double().square()
    matrices = [each for each in tensors if each.ndim > 1] or tensors
    ends = [each.double().square().mean() for each in (matrices[0], matrices[-1])]
    return torch.stack([squares.mean(), squares.max(), *ends]).sqrt()


class RangeDetector(nn.Module):
    bounds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor([[-math.inf] * 4, [math.inf] * 4]))

    @torch.no_grad()
    def cover(self, model: nn.Module, batches: Iterable[Batch]) -> None:
        found = torch.cat([_measures(as_read(model, batch)) for batch in batches])
        self.bounds.copy_(torch.stack([found.amin(0), found.amax(0)]))

    def forward(self, batch: Batch) -> Tensor:
        """(B,): whether each network lies within the margin."""
        found, margin = _measures(batch), math.log(MARGIN)
        return ((found >= self.bounds[0] - margin) & (found <= self.bounds[1] + margin)).all(1)


def as_read(model: nn.Module, batch: Batch) -> Batch:
    """What the model's readout is given: a trace, or else the networks themselves."""
    return model.traced(batch) if isinstance(model, ProbingModel) and not isinstance(batch, Tensor) else batch
