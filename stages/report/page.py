"""The run's page, and each of its figures again as a PDF."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hiddenprobe.io.find import logs_by_name
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.probes import fixed
from hiddenprobe.reports import networks as shared
from hiddenprobe.reports import pages
from hiddenprobe.reports.command_line import without_paths
from hiddenprobe.reports.curves import learning_curves
from hiddenprobe.reports.pages import Page, Section, TextTable, text_columns
from stages.fitting.fits import BANK_FILE
from stages.fitting.records import record_of
from stages.jobs.files import Artifact
from stages.jobs.stage import Job
from stages.jobs.summaries import Summary
from stages.report import differences, paper, plots, prediction_plots, scored
from stages.report.config import ReportConfig
from stages.report.differences import MethodScores
from stages.report.fits import ReportedFit, by_method
from stages.report.verdict import verdict


class Content(NamedTuple):
    """The text and the tables that the report has in every format."""

    subject: list[str]
    scores: TextTable
    notes: list[str]
    targets: TextTable
    differences: TextTable
    by_method: Sequence[MethodScores]  # at the study's first value


def files(job: Job[ReportConfig], fits: Sequence[ReportedFit], content: Content) -> dict[str, bytes]:
    page, config = _page(job, fits, content), job.config
    record = record_of(job, {case.source: job.inputs[case.source] for case in config.cases})
    of_methods = {f"{fit.label}: {key}": value for fit in fits for key, value in fit.summary.settings.items()}
    record.settings = {**of_methods, **record.settings}
    figures = {
        f"figures/{section.heading.lower().replace(' ', '-')}.pdf": pages.pdf(page, section)
        for section in page.sections
        if section.plots
    }
    return {"report.html": pages.render(page, record).encode(), **figures}


def _page(job: Job[ReportConfig], fits: Sequence[ReportedFit], content: Content) -> Page:
    assert job.provenance
    config, inputs, case, task = job.config, job.inputs, job.config.cases[0], fits[0].task
    methods, where = by_method(fits, case), f" At {config.studied} = {case.value}." if config.studied else ""
    fitted = {label: method_fits for label, method_fits in methods.items() if not method_fits[0].is_external}
    folder = job.provenance.folders.get(case.source)
    logs = logs_by_name(folder.sources, ReadingLog()) if folder else {}
    networks, hover = scored.table(methods, logs)
    page = Page(config.title, verdict(methods, content.by_method, where), networks, hover)

    first_seeds = "The test split, for each method's first seed." + where
    explanations = {
        case.labels.get(method, method): inputs[name] for method, name in case.explanations.items()
    }
    with_errors = "Test scores, with standard errors over seeds."
    curves = {
        label: [(fit.artifact.folder / "curve.json").read_json()["curve"] for fit in method_fits]
        for label, method_fits in fitted.items()
    }
    banks = {
        f"{label}, {plots.origin_of_probes(first)}": fixed.from_bytes(
            (first.artifact.folder / BANK_FILE).read()
        )
        for label, (first, *_) in fitted.items()
        if BANK_FILE in first.artifact.files
    }
    page.add(
        Section(
            "Scores",
            content.subject,
            plots.scores(page, content.by_method),
            text_columns(content.scores),
            content.notes,
        ),
        Section("Each target", table=text_columns(content.targets)),
        Section("Differences", [differences.CAPTION], table=text_columns(content.differences)),
        Section("Study", [with_errors], plots.study(page, config, fits)),
        Section(
            "Confusion matrix" if task.categorical else "Predicted against true",
            [f"{first_seeds} {prediction_plots.LIMITS}"],
            prediction_plots.predictions(page, methods, case.targets),
        ),
        Section("Worst errors", [first_seeds], table=scored.worst_errors(page, methods)),
        Section(
            "What mattered",
            [
                "How far predictions move, on average, when one layer or one probe is given responses that "
                "are typical of the train split. A layer's bar is marked with the change in the score.",
                first_seeds,
            ],
            prediction_plots.effects(page, explanations),
        ),
        Section("Networks", [first_seeds], table=networks) if networks["file"] else None,
        Section(
            "Learning curves",
            ["A line for each seed." + where],
            learning_curves(page, curves, task.metric, task.metric_title),
        ),
        plots.sweeps(page, inputs),
        Section(
            "Score against cost",
            [f"{with_errors} A tree's leaves count as its parameters.{where}"],
            plots.costs(page, fitted),
        ),
        shared.probes_section(page, banks, job.provenance.has_own_probes),
        scored.responses(page, job, next(iter(methods.values()))[0], next(iter(banks.values()), {})),
        Section(
            "Time per stage",
            ["Fits and trials that ran side by side are added up."],
            plots.stage_times(page, inputs.values()),
        ),
        Section(
            "Quoted from the paper",
            ["Test scores as printed in arXiv:2609.33901. None of them was run here."],
            table=text_columns(paper.table(config, inputs)),
        ),
        Section(
            "Data",
            table=text_columns([["stage", "result"], *map(list, _data_rows(inputs, fits))]),
            is_folded=True,
        ),
    )
    return page


def _data_rows(inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit]) -> list[tuple[str, str]]:
    """What each stage before the fits made, and the splits of a folder, which its tables do not hold."""
    rows = [
        (name, without_paths(Summary.of(artifact).note))
        for name, artifact in inputs.items()
        if artifact.stage not in ("train", "external", "transfer", "explain")
    ]
    for fit in fits:
        if fit.case.zoo == "folder":
            counts = ", ".join(f"{size:,} {split}" for split, size in fit.summary.split_sizes.items() if size)
            rows.append(("labels", f"{counts} in these fits"))
    return list(dict.fromkeys(rows))
