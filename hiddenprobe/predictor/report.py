"""A predictor's page, for a notebook."""

from collections.abc import Sequence

from hiddenprobe.predictor.model import Predictor
from hiddenprobe.reports.curves import learning_curves
from hiddenprobe.reports.networks import probes_section
from hiddenprobe.reports.pages import Page, Section, columns_of


def page_of(members: Sequence[Predictor]) -> Page:
    first, task = members[0], members[0].task
    verdict = [f"{first.method.name}, with {first.size:,} parameters."]
    verdict += [f"It averages {len(members)} predictors. The probes are the first one's."] * (
        len(members) > 1
    )
    for split, name in (("test", "test"), ("val", "validation")):
        if len(members) == 1 and (score := first.record.scores.get(split, {}).get(task.metric)) is not None:
            verdict.append(f"Its {name} {task.metric_title} is {score:.3f}.")
    page = Page("Predictor", [*verdict, "Call it on a network, or call its 'predict' on several."])
    scores = [
        {"predictor": number if len(members) > 1 else None, "split": split, **by_metric}
        for number, member in enumerate(members)
        for split, by_metric in member.record.scores.items()
    ]
    curves = {first.method.name: [member.record.curve for member in members]}
    probes = probes_section(page, {"probes": first.bank()}, are_own=False)
    warning = "If you gave it inputs of your own, these are they, or were learned from them."
    page.add(
        Section("Scores", table=columns_of(scores)),
        Section("Learning curves", plots=learning_curves(page, curves, task.metric, task.metric_title)),
        probes._replace(captions=[*probes.captions, warning]),
    )
    return page
