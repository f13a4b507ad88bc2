"""Gather the fits into `results.parquet`, `results.md` and one self-contained `report.html`."""

from stages.report.config import ReportConfig
from stages.support.contract import Context, Job, Stage, in_turn
from stages.support.files import Summary


def run(job: Job[ReportConfig], context: Context) -> Summary:
    from stages.report import page, tables

    context.progress(job, 0, "drawing")
    fits = tables.fits_of(job.config, job.inputs)
    table = tables.headline_table(job.config, job.inputs, fits)
    notes = tables.notes(job.config, job.inputs, fits)
    job.output.write("results.parquet", tables.results(job.config, fits))
    job.output.write("results.md", tables.markdown(job.config.title, table, notes).encode())
    job.output.write("report.html", page.render(job.config, job.inputs, fits, table, notes).encode())
    return {"table": table, "notes": notes}


STAGE = Stage("report", 1, in_turn(run))
