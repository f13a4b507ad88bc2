"""A run's answer in a few sentences."""

import math
from collections.abc import Sequence

from hiddenprobe.tasks.bootstrap import LEVEL
from stages.report.differences import Difference, MethodScores
from stages.report.fits import Methods, mean_and_error

WIDE = 0.3  # of an interval, above which more labels are the next step


def leader(methods: Methods) -> str:
    """Return the method with the best validation score. The test split chooses nothing."""
    scores = {label: mean_and_error(fits, "val")[0] for label, fits in methods.items()}
    return max(scores, key=lambda label: -math.inf if math.isnan(scores[label]) else scores[label])


def verdict(methods: Methods, tested: Sequence[MethodScores], where: str) -> list[str]:
    name, by_label = leader(methods), {scores.fits[0].label: scores for scores in tested}
    first, score = methods[name][0], mean_and_error(methods[name], "test")[0]
    if name not in by_label or math.isnan(score):
        return [
            f"{name} has no test score.{where}",
            "Next, label more runs, so that a test split can measure it.",
        ]
    validation = [mean_and_error(fits, "val")[0] for label, fits in methods.items() if label != name]
    own = mean_and_error(methods[name], "val")[0]
    is_chosen = own not in validation and any(own > other for other in validation)
    subject = f"{name} is best on validation, and" if is_chosen else name
    rows, interval = first.test_rows, by_label[name].interval
    groups = rows["group"].n_unique()
    sure = f"That rests on {len(rows):,} networks in {groups:,} {'group' if groups == 1 else 'groups'}"
    sure += (
        f", and its {LEVEL:.0%} interval is {interval[0]:.3f} to {interval[1]:.3f}."
        if interval
        else ", too few for an interval."
    )
    if others := {label: fits for label, fits in methods.items() if label != name and label in by_label}:
        runner_up = leader(others)
        lead = Difference(by_label[name], by_label[runner_up])
        if lead.paired and lead.interval:
            low, high = lead.interval
            relation = "is ahead of" if low > 0 else "is behind" if high < 0 else "cannot be told from"
            sure += f" On the test split it {relation} the runner-up, {runner_up}."
    step = (
        "score new checkpoints with 'hiddenprobe predict'. 'hiddenprobe status --json' lists the predictors"
    )
    if not interval or interval[1] - interval[0] > WIDE:
        step = "label more runs to narrow that. To pick one checkpoint, 'hiddenprobe rank' needs fewer labels"
    return [f"{subject} has a test {first.task.metric_title} of {score:.3f}.{where}", sure, f"Next, {step}."]
