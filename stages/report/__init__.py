"""Gather the fits into tables of scores and differences, figures, and a self-contained `report.html`."""

from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import ReportSummary
from stages.report.config import ReportConfig


def run(job: Job[ReportConfig], context: Context) -> ReportSummary:
    from stages.report import differences, exports, page, tables
    from stages.report.fits import fits_of

    context.progress(job, 0, "drawing")
    config, inputs, output = job.config, job.inputs, job.output
    fits = fits_of(config, inputs)
    scores = differences.scores_by_case(config, fits)
    intervals = {(method.value, method.method): method.interval for case in scores for method in case}
    content = page.Content(
        subject=tables.subject(config, fits),
        scores=tables.headline_table(config, inputs, fits, intervals),
        notes=tables.notes(config, inputs, fits),
        targets=tables.target_table(config, fits),
        differences=differences.table(config, scores),
        by_method=scores[0],
    )
    output.write("results.parquet", tables.results(config, fits))
    output.write("differences.parquet", differences.stored(differences.every_pair(scores)))
    output.write("results.csv", exports.csv(config, fits, intervals))

    notes = content.subject + content.notes
    parts = [exports.markdown(f"# {exports.escape_markdown(config.title)}", content.scores, notes)]
    if content.targets:
        parts.append(exports.markdown("## Each target", content.targets, []))
    if content.differences:
        parts.append(exports.markdown("## Differences", content.differences, [differences.CAPTION]))
    output.write("results.md", "\n".join(parts).encode())
    caption = content.subject + tables.caveats(config, inputs, fits)
    output.write(
        "results.tex", exports.latex([*filter(None, [content.scores, content.targets])], caption).encode()
    )
    for name, data in page.files(job, fits, content).items():
        output.write(name, data)
    return ReportSummary(table=content.scores, notes=notes, target_table=content.targets)


STAGE = Stage("report", 3, run, makes_page=True)
