"""Pass the running fits' metrics to `ray.train.report`, from a thread, so that no fit waits for it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

REPORT_SECONDS = 2.0
MAX_REPORTS = 16  # in one round, since each waits for Ray Train's controller to poll
Metrics = Mapping[str, Any]  # a fit's latest evaluation, with its name under "fit"


@contextmanager
def reporting() -> Iterator[Callable[[Metrics], None]]:
    """Yield a function that takes metrics on rank 0. Every worker of the group must enter this."""
    import ray.train
    from ray.train.collective import broadcast_from_rank_zero

    latest: dict[str, Metrics] = {}  # a fit that outruns the reports skips some
    lock, ended = threading.Lock(), threading.Event()
    is_rank_zero = ray.train.get_context().get_world_rank() == 0

    def note(metrics: Metrics) -> None:
        with lock:
            latest[metrics["fit"]] = metrics

    def take_unsent() -> tuple[list[Metrics], bool]:
        has_ended = ended.wait(REPORT_SECONDS)
        with lock:
            unsent = list(latest.values())
            latest.clear()
        return unsent[-MAX_REPORTS:], has_ended

    def send() -> None:
        has_ended = False
        while not has_ended:
            # A report is a barrier, so all workers must make the same ones.
            unsent, has_ended = broadcast_from_rank_zero(take_unsent() if is_rank_zero else None)
            for metrics in unsent:
                ray.train.report(dict(metrics))

    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    yield note
    # After an error the thread is not waited for: the other workers may never join its barrier.
    ended.set()
    thread.join()
