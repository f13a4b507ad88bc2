"""One run at a time works on a key."""

import fcntl
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hiddenprobe.core.storage import Location

HEARTBEAT_SECONDS = 5.0
# A lease in an object store lapses when its file has not been rewritten for this long, by the store's clock.
LAPSE_SECONDS = 30.0


class Busy(Exception):
    """Another run holds the lease."""


def refuse() -> None:
    """Raise Busy. As a lease's `on_wait`, it gives up rather than waits."""
    raise Busy


@contextmanager
def lease(folder: Location, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold `folder`. If another run does, call `on_wait` once and wait for it."""
    with (_file_lock if folder.is_local else _object_store_lease)(folder, on_wait):
        yield


def is_held(folder: Location) -> bool:
    """Whether a run holds `folder` now. It writes nothing, so in an object store it trusts this clock."""
    if not folder.is_local:
        return any(time.time() - written < LAPSE_SECONDS for written in (folder / "leases").times().values())
    try:
        with open((folder / "lock").path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def was_leased(folder: Location) -> bool:
    """Whether a run holds `folder`, or was killed while it did."""
    return (folder / ("lock" if folder.is_local else "leases")).exists()


@contextmanager
def _file_lock(folder: Location, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a lock, which the kernel frees the moment that its holder dies."""
    import filelock

    Path(folder.path).mkdir(parents=True, exist_ok=True)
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


@contextmanager
def _object_store_lease(folder: Location, on_wait: Callable[[], None]) -> Iterator[None]:
    """Write a claim and then look for others. Of two that claim at once, at least one sees the other."""
    claims = folder / "leases"
    claim, waited = claims / uuid.uuid4().hex, False
    while True:
        claim.write(b"")
        times = claims.times()
        if all(
            times[claim.name] - written > LAPSE_SECONDS
            for name, written in times.items()
            if name != claim.name
        ):
            break
        claim.delete()
        if not waited:
            on_wait()
            waited = True
        time.sleep(random.uniform(0.1, 0.4) * HEARTBEAT_SECONDS)

    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                claim.write(b"")

    heartbeat = threading.Thread(target=beat, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        stop.set()
        heartbeat.join()
        with suppress(OSError):
            claim.delete()
