"""Paths as users type them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError

# Further kinds of address, which the command line adds. Each is given the rest of one, and its `Place`.
SCHEMES: dict[str, Callable[[str, Any], None]] = {}


def printable(name: str | os.PathLike[str]) -> str:
    """Return a file name that can be printed and stored. A byte that is not UTF-8 becomes `\\xe9`."""
    try:
        return os.fsdecode(name).encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # a lone surrogate, which JSON can spell
        return os.fsdecode(name).encode(errors="backslashreplace").decode()


def expand_home(name: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. An unknown `~user` is refused, unless a file really has that name."""
    if not isinstance(name, str | os.PathLike) or "\0" in str(name):
        raise InputError(f"expected a path, not {name!r:.60}.")
    path = Path(name)
    try:
        return path.expanduser()
    except (RuntimeError, ValueError):
        if os.path.lexists(path.parts[0]):
            return path
        raise InputError(
            f"{printable(name)}: there is no user '{printable(path.parts[0][1:])}'. "
            f"For your home folder, write '~/{printable(path)[1:]}'."
        ) from None


def absolute_path(name: str | os.PathLike[str], base: Path | None = None) -> Path:
    """Resolve `~` and links. A relative path starts at `base`, or else at the current folder."""
    path = (base or Path.cwd()) / expand_home(name)
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        pass  # it may be created later; code that reads it reports its absence
    except (OSError, ValueError) as error:  # a loop of links, a name that is too long, no permission
        raise InputError(f"{name!s:.200}: {getattr(error, 'strerror', error)}.") from None
    return path.resolve()


def is_in_ray_job(path: Path) -> bool:
    """Return whether the path lies in the copy of a working folder that Ray unpacks for one job."""
    return "working_dir_files" in path.parts
