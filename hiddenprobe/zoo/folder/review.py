"""What can be told about a zoo from its labels and splits, before anything is fitted."""

from collections.abc import Sequence

from hiddenprobe.errors import InputError, listed, remark
from hiddenprobe.zoo.folder.targets import doubtful_classes


def review_labels(labels: Sequence[float], splits: Sequence[str], classes: Sequence[str] | None) -> list[str]:
    """Refuse labels that nothing can be learned from. Returns a sentence for each doubt."""
    train = {label for label, split in zip(labels, splits, strict=True) if split == "train"}
    if not train:
        raise InputError(f"no network is in the train split; all are in {listed(sorted(set(splits)))}.")
    if len(set(labels)) == 1:
        label = repr(classes[int(labels[0])]) if classes else f"{labels[0]:g}"
        raise InputError(f"the labels are constant: all are {label}, so there is nothing to learn.")
    doubts = doubtful_classes(classes or ())
    if len(train) == 1:
        doubts.append("The labels of the train split are constant, so a fit can learn nothing.")
    if unseen := [name for index, name in enumerate(classes or ()) if index not in train]:
        doubts.append(
            remark("classes that are not in the train split, and so will never be predicted", unseen)
        )
    return doubts
