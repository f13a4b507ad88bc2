"""Gather the fits into tables of scores and differences, `results.md` and a self-contained `report.html`."""

from stages.report.config import ReportConfig
from stages.support.stage import Context, Job, Stage
from stages.support.summaries import ReportSummary


def run(job: Job[ReportConfig], context: Context) -> ReportSummary:
    from stages.report import differences, page, tables

    context.progress(job, 0, "drawing")
    fits = tables.fits_of(job.config, job.inputs)
    table = tables.headline_table(job.config, job.inputs, fits)
    notes = tables.notes(job.config, job.inputs, fits)
    job.output.write("results.parquet", tables.results(job.config, fits))
    scores = differences.scores_by_case(job.config, fits)
    difference_table = differences.table(job.config, scores)
    job.output.write("differences.parquet", differences.stored(differences.every_pair(scores)))
    text = tables.markdown(f"# {tables.escape_markdown(job.config.title)}", table, notes)
    if difference_table:
        text += "\n" + tables.markdown("## Differences", difference_table, [differences.CAPTION])
    job.output.write("results.md", text.encode())
    job.output.write(
        "report.html", page.render(job.config, job.inputs, fits, table, notes, difference_table).encode()
    )
    return ReportSummary(table=table, notes=notes)


STAGE = Stage("report", 2, run)
