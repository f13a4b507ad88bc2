"""How unlike the kernel head's examples a network is.

Most of a summary's columns are noise, which drowns a distance over all of them. So there are two kinds of
measure. One is the Mahalanobis distance of the hidden layers' sizes, whose proportions drift as training goes
on. The other, for each block, is how far its columns lie beyond the examples' range.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

FOLDS = 10
FALSE_ALARMS = 0.02  # the fraction of ordinary networks whose sizes are to pass the limit
SHRINKAGE = 0.1  # of the sizes' covariance, in their variances
RANGE_MARGIN, MIN_EXCESS = 1.5, 0.05
MIN_STD, MAX_DEVIATIONS = 0.01, 6  # both in standard deviations of all the examples


def novelty(own: Sequence[Tensor], examples: Sequence[Tensor]) -> Tensor:
    """Return (B, blocks) measures, given standardised blocks of which the first holds the sizes."""
    measures = []
    for index, (block, known) in enumerate(zip(own, examples, strict=True)):
        if not known.shape[1]:  # as when no hidden layer is observed
            measures.append(block.new_zeros(len(block)))
            continue
        mean, std = known.mean(0), known.std(0, correction=0) + MIN_STD
        block, known = ((block - mean) / std).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS), (known - mean) / std
        if index:
            measures.append((block - block.clamp(known.amin(0), known.amax(0))).abs().mean(1))
            continue
        count, width = known.shape
        ridge = SHRINKAGE * max(1, 4 * width / count) * torch.eye(width, device=known.device)
        weighted = torch.linalg.solve(known.T @ known / count + ridge, block.T).T
        measures.append((weighted * block).sum(1).sqrt())
    return torch.stack(measures, 1)


def limits(examples: Sequence[Tensor], groups: np.ndarray) -> Tensor:
    """Return the most that each measure may be, from what held-out groups get. Empty if they are too few."""
    from scipy import stats

    names, numbers = np.unique(groups, return_inverse=True)
    if len(names) < FOLDS // 2:
        return examples[0].new_empty(0)
    folds = [torch.as_tensor(numbers % FOLDS == fold) for fold in range(min(FOLDS, len(names)))]
    held_out = torch.cat(
        [novelty([block[fold] for block in examples], [block[~fold] for block in examples]) for fold in folds]
    )
    # A few groups have no such quantile of their own, so it is also taken from a log-normal law.
    logs, spread = (held_out[:, 0] + 1e-6).log(), float(stats.t.isf(FALSE_ALARMS, len(names) - 1))
    of_sizes = torch.maximum(logs.quantile(1 - FALSE_ALARMS), logs.mean() + spread * logs.std()).exp()
    return torch.cat([of_sizes[None], (RANGE_MARGIN * held_out[:, 1:].amax(0)).clamp(min=MIN_EXCESS)])
