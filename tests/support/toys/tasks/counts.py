"""A toy task, which the architecture page walks through: the target is a count, under a Poisson loss."""

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.tasks.task import Task


class Counts(Task):
    name = "counts"
    metric = "within_one"
    metric_title = "fraction within one"
    error_metric = "mae"

    @classmethod
    def parse_labels(cls, column):
        labels = column.numbers()
        for row, label in labels.items():
            if label < 0 or not label.is_integer():
                raise InputError(f"{column.at(row)}: {label:g} is not a count.")
        return cls(), labels

    def loss(self, raw, labels, scaled, options):
        log_rate = raw[:, 0]
        return (log_rate.exp() - labels * log_rate).mean()

    def decode(self, raw, mean, scale, options):
        return raw[:, 0].exp()

    def score(self, labels, predictions):
        errors = np.abs(predictions - labels)
        return {"within_one": float(np.mean(errors <= 1)), "mae": float(errors.mean())}


TASK = Counts
