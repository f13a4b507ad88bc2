"""The HTML report, with its figures inside it, and each figure again as a PDF."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stages.jobs.files import Artifact
from stages.jobs.summaries import Summary
from stages.rendering import pages
from stages.rendering.pages import Section, TextTable
from stages.report import differences, paper, plots, prediction_plots, tables
from stages.report.config import ReportConfig
from stages.report.fits import ReportedFit, by_method


class Content(NamedTuple):
    """The text and the tables that the report has in every format."""

    subject: list[str]
    scores: TextTable
    notes: list[str]
    targets: TextTable
    differences: TextTable


def files(
    config: ReportConfig, inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit], content: Content
) -> dict[str, bytes]:
    with pages.plain_text_figures():
        sections = _sections(config, inputs, fits, content)
        sections = [section for section in sections if section.table or section.figure or section.folded]
        page = pages.render(config.title, sections)
        figures = {
            f"figures/{section.heading.lower().replace(' ', '-')}.pdf": pages.pdf(section.figure)
            for section in sections
            if section.figure
        }
    return {"report.html": page.encode(), **figures}


def _sections(
    config: ReportConfig, inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit], content: Content
) -> list[Section]:
    case = config.cases[0]
    methods, where = by_method(fits, case), f" At {config.studied} = {case.value}." if config.studied else ""
    fitted = {label: method_fits for label, method_fits in methods.items() if not method_fits[0].is_external}
    first_seeds = "The test split, for each method's first seed." + where
    explanations = {
        case.labels.get(method, method): inputs[name] for method, name in case.explanations.items()
    }
    with_errors = "Test scores, with standard errors over seeds."
    return [
        Section("Scores", content.subject, content.scores, notes=content.notes),
        Section("Each target", table=content.targets),
        Section("Differences", [differences.CAPTION], content.differences),
        Section("Study", [with_errors], figure=plots.study(config, fits)),
        Section(
            "Confusion matrix" if fits[0].task.categorical else "Predicted against true",
            [
                f"{first_seeds} Up to {prediction_plots.MAX_TARGETS} targets are drawn."
                if content.targets
                else first_seeds
            ],
            figure=prediction_plots.predictions(methods, case.targets),
        ),
        Section("Worst errors", [first_seeds], tables.worst_errors(methods)),
        Section(
            "What mattered",
            [
                "How far predictions move, on average, when one layer or one probe is given responses that "
                "are typical of the train split. A layer's bar is marked with the change in the score.",
                first_seeds,
            ],
            figure=prediction_plots.effects(explanations),
        ),
        Section(
            "Score against cost",
            [f"{with_errors} A tree's leaves count as its parameters.{where}"],
            figure=plots.costs(fitted),
        ),
        Section(
            "Sweeps",
            ["Each trial's validation score. Red was chosen, and crosses were stopped early."],
            figure=plots.sweeps(inputs),
        ),
        Section("Learning curves", ["A line for each seed." + where], figure=plots.curves(fitted)),
        Section(
            "Probes",
            [f"Each method's first seed; up to {plots.MAX_PICTURES} pictures of a route.{where}"],
            figure=plots.probes(fitted),
        ),
        Section(
            "Time per stage",
            ["Fits and trials that ran side by side are added up."],
            figure=plots.stage_times(inputs.values()),
        ),
        Section(
            "Quoted from the paper",
            ["Test scores as printed in arXiv:2609.33901. None of them was run here."],
            paper.table(config, inputs),
        ),
        Section("Data", table=[["stage", "result"], *map(list, _data_rows(inputs, fits))]),
        Section("Settings", folded={label: first.summary.settings for label, (first, *_) in methods.items()}),
    ]


def _data_rows(inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit]) -> list[tuple[str, str]]:
    """What each stage before the fits made, and the splits of a folder, which its tables do not hold."""
    rows = [
        (name, Summary.of(artifact).note)
        for name, artifact in inputs.items()
        if artifact.stage not in ("train", "external", "transfer", "explain")
    ]
    for fit in fits:
        if fit.case.zoo == "folder":
            counts = ", ".join(f"{size:,} {split}" for split, size in fit.summary.split_sizes.items() if size)
            rows.append(("labels", f"{counts} in these fits"))
    return list(dict.fromkeys(rows))
