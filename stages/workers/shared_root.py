"""Whether a node sees the root. One that did not would write its results where nobody finds them."""

import socket
from collections.abc import Mapping

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location

ADVICE = "Every node needs the same shared folder, or access to the same bucket."


def write_mark(scratch: Location) -> Location:
    """Write a file for workers to look for, and return it. The driver calls this."""
    mark = scratch / "mark"
    if not mark.exists():
        mark.write(b"")
    return mark


def check_sees(mark: Location) -> None:
    """Raise InputError unless `mark` is visible. Every worker checks, since a node may join late."""
    if unseen := first_unseen({f"{mark}, which the driver wrote under the root": mark}):
        raise InputError(f"the node {socket.gethostname()} cannot see {unseen}. {ADVICE}")


def first_unseen(files: Mapping[str, Location]) -> str | None:
    """Return the name of the first of `files` that this node cannot see, if any."""
    for name, file in files.items():
        try:
            if not file.exists():
                return name
        except OSError as error:
            return f"{name} ({str(error)[:200]})"
    return None
