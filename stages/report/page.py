"""The HTML report, with its figures inside it."""

from collections.abc import Mapping, Sequence

from stages.report import differences, paper, plots
from stages.report.config import ReportConfig
from stages.report.tables import ReportedFit, TextTable, by_method
from stages.support import pages
from stages.support.files import Artifact
from stages.support.pages import Section
from stages.support.summaries import Summary


def render(
    config: ReportConfig,
    inputs: Mapping[str, Artifact],
    fits: Sequence[ReportedFit],
    table: TextTable,
    notes: Sequence[str],
    difference_table: TextTable,
) -> str:
    first_case = config.cases[0]
    methods = by_method(fits, first_case)
    where = f" At {config.studied} = {first_case.value}." if config.studied else ""
    with pages.plain_text_figures():
        sections = [
            ("Study", "Test scores, with standard errors over seeds.", plots.study(config, fits)),
            (
                "Score against cost",
                "Test scores, with standard errors over seeds. A tree's leaves count as its parameters."
                + where,
                plots.costs(methods),
            ),
            (
                "Sweeps",
                "Each trial's validation score. Red was chosen, and crosses were stopped early.",
                plots.sweeps(inputs),
            ),
            ("Learning curves", "A line for each seed." + where, plots.curves(methods)),
            (
                "Predicted against true",
                "The test split, for each method's first seed." + where,
                plots.predicted_against_true(methods),
            ),
            (
                "Probes",
                f"Each method's first seed; up to {plots.MAX_PICTURES} pictures of a route." + where,
                plots.probes(methods),
            ),
            (
                "Time per stage",
                "Fits and trials that ran side by side are added up.",
                plots.stage_times(inputs.values()),
            ),
        ]
        quoted = ["Test scores as printed in arXiv:2609.33901. None of them was run here."]
        settings = {method: method_fits[0].summary.settings for method, method_fits in methods.items()}
        page = [
            Section("Scores", table=table, notes=notes),
            Section("Differences", [differences.CAPTION], difference_table),
            *(Section(title, [caption], figure=figure) for title, caption, figure in sections),
            Section("Quoted from the paper", quoted, paper.table(config, inputs)),
            Section("Data", table=[["stage", "result"], *map(list, _data_rows(inputs, fits))]),
            Section("Settings", folded=settings),
        ]
        return pages.render(config.title, [part for part in page if part.table or part.figure or part.folded])


def _data_rows(inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit]) -> list[tuple[str, str]]:
    """What each stage before the fits made, and the splits that the fits used where those differ."""
    rows = [
        (name, Summary.of(artifact).note)
        for name, artifact in inputs.items()
        if artifact.stage not in ("train", "transfer")
    ]
    for fit in fits:
        if sizes := fit.summary.joined_splits:
            counts = ", ".join(f"{count:,} {split}" for split, count in sizes.items())
            rows.append(("labels", f"{counts} in these fits. The tables above were made with other labels."))
    return list(dict.fromkeys(rows))
