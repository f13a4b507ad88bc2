"""The nodes of the connected cluster, and what every process on them sets up."""

import logging

from hiddenprobe.core.errors import RunError
from stages.workers.resources import WAIT_ADVICE, Machine, Request

LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


def live_nodes() -> list[Machine]:
    import ray

    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Machine(*(amounts.get(name, 0) for name in ("CPU", "GPU", "memory"))) for amounts in resources]


def check_still_fits(request: Request) -> None:
    """Stop work that would otherwise wait for ever for a node that has died."""
    if not request.wait and not request.room(live_nodes()):
        raise RunError(f"a node was lost, and those that are left cannot run it: {request}. {WAIT_ADVICE}")


def log_to_driver() -> None:
    """Write this project's log to a worker's stderr, which Ray forwards to the run's log file."""
    for package in ("hiddenprobe", "stages"):
        logger = logging.getLogger(package)
        if not logger.handlers:
            logger.addHandler(logging.StreamHandler())
            logger.handlers[0].setFormatter(logging.Formatter(LOG_FORMAT))
            logger.setLevel(logging.INFO)
            logger.propagate = False
