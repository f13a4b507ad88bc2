"""Checks of a zoo's labels and splits, made before anything is fitted."""

from collections.abc import Sequence

import numpy as np

from hiddenprobe.core.errors import InputError, listed
from hiddenprobe.tasks.task import Label, Task


def label_warnings(labels: Sequence[Label], splits: Sequence[str], task: Task) -> list[str]:
    """Return warnings about the labels, or raise InputError if nothing can be learned from them."""
    train_labels = [label for label, split in zip(labels, splits, strict=True) if split == "train"]
    if not train_labels:
        raise InputError(f"no network is in the train split; all are in {listed(sorted(set(splits)))}.")
    if len(set(labels)) == 1:
        label = task.label_values(np.array(labels[:1])).tolist()[0]
        shown = f"{label:g}" if isinstance(label, float) else repr(label)
        raise InputError(f"the labels are constant: all are {shown}, so there is nothing to learn.")
    warnings = task.label_warnings(np.array(train_labels))
    if len(set(train_labels)) == 1:
        warnings.append("The labels of the train split are constant, so a fit can learn nothing.")
    return warnings
