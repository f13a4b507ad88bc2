"""Read a published zoo's archive, or a user's folder, into the zoo table, and list what was rejected."""

from typing import Any

from hiddenprobe.zoo.folder.listing import Listing
from stages.ingest import folder, published
from stages.support.contract import Context, Job, Stage, in_turn
from stages.support.files import Summary


def run(job: Job[Any], context: Context) -> Summary:
    return (folder if isinstance(job.config, Listing) else published).run(job, context)


STAGE = Stage("ingest", 1, in_turn(run), needs=lambda zoo: "ingest")
