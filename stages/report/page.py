"""The HTML report, with its figures inside it."""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
import matplotlib
from matplotlib.figure import Figure

from stages.report import differences, paper, plots
from stages.report.config import ReportConfig
from stages.report.tables import ReportedFit, TextTable, by_method
from stages.support.files import Artifact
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
    # Without parse_math, a dollar sign in a user's name would be read as a formula.
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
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
        figures = [(title, caption, _png(figure)) for title, caption, figure in sections if figure]
    template = jinja2.Environment(autoescape=True).from_string(
        (files(__package__) / "page.html").read_text("utf-8")
    )
    return template.render(
        title=config.title,
        table=table,
        notes=notes,
        differences=difference_table,
        differences_caption=differences.CAPTION,
        figures=figures,
        steps=_data_rows(inputs, fits),
        quoted=paper.table(config, inputs),
        settings={method: method_fits[0].summary.settings for method, method_fits in methods.items()},
    )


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


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return base64.b64encode(image.getvalue()).decode()
