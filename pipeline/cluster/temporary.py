"""The temporary folder of an embedded cluster. A run removes its own, and those of runs that were killed."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from pipeline.store.lease import is_held, lease, refuse

PREFIX = "hiddenprobe-"
MARKER = "made-by-hiddenprobe"
# A socket's path may have 103 bytes on macOS, and 107 on Linux. Ray adds up to 64 to the folder's own 21.
LONGEST_PARENT = (103 if sys.platform == "darwin" else 107) - 64 - len(f"/{PREFIX}12345678")
SHORT_PARENT = Path("/tmp")


@contextmanager
def cluster_folder() -> Iterator[Path]:
    parent = _parent()
    _remove_abandoned(parent)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with lease(Location(name), refuse):
            (folder / MARKER).touch()  # only now, so that a marked folder without a holder is a dead run's
            yield folder


def _parent() -> Path:
    variable = "RAY_TMPDIR" if os.environ.get("RAY_TMPDIR") else "TMPDIR"
    chosen = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()
    if len(os.fsencode(chosen)) <= LONGEST_PARENT:
        chosen.mkdir(parents=True, exist_ok=True)
        return chosen
    if not os.access(SHORT_PARENT, os.W_OK):
        raise InputError(
            f"{variable} is {chosen}, which is too long for Ray's sockets, and {SHORT_PARENT} cannot be "
            f"written. Set RAY_TMPDIR to a folder whose path has at most {LONGEST_PARENT} characters."
        )
    return SHORT_PARENT


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # another user's, or removed meanwhile by another run
            is_own = not folder.is_symlink() and folder.stat().st_uid == os.getuid()
            if is_own and (folder / MARKER).exists() and not is_held(Location(str(folder))):
                shutil.rmtree(folder)
