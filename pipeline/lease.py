"""One run at a time works on a key."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hiddenprobe.storage import Location


@contextmanager
def lease(folder: Location, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold `folder`, after waiting for any other holder. The kernel frees it when its holder dies."""
    import filelock

    lock = filelock.FileLock((folder / "lock").path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        on_wait()
        lock.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        lock.release()
