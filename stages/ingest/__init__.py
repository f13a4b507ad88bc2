"""Read a published zoo's archive, or a user's folder, into the zoo table, and list what was rejected."""

from typing import Any

from hiddenprobe.zoo.folder.index import FolderIndex
from stages.ingest import folder, published
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import ZooSummary


def run(job: Job[Any], context: Context) -> ZooSummary:
    return (folder if isinstance(job.config, FolderIndex) else published).run(job, context)


STAGE = Stage("ingest", 1, run, needs=lambda zoo: "ingest")
