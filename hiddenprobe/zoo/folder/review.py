"""What can be told about a zoo from its labels and splits, before anything is fitted."""

from collections.abc import Sequence

import numpy as np

from hiddenprobe.core.errors import InputError, listed
from hiddenprobe.tasks.task import Task


def review_labels(labels: Sequence[float], splits: Sequence[str], task: Task) -> list[str]:
    """Refuse labels that nothing can be learned from. Returns a sentence for each doubt."""
    train = [label for label, split in zip(labels, splits, strict=True) if split == "train"]
    if not train:
        raise InputError(f"no network is in the train split; all are in {listed(sorted(set(splits)))}.")
    if len(set(labels)) == 1:
        label = task.label_values(np.array(labels[:1])).item()
        shown = repr(label) if isinstance(label, str) else f"{label:g}"
        raise InputError(f"the labels are constant: all are {shown}, so there is nothing to learn.")
    doubts = task.doubts(train)
    if len(set(train)) == 1:
        doubts.append("The labels of the train split are constant, so a fit can learn nothing.")
    return doubts
