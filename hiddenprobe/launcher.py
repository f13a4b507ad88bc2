"""The entry point of the `hiddenprobe` command.

`pipeline` and `stages` are common names, so it checks that they are this project's before importing them.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

from hiddenprobe.core.errors import InputError

# A file that tells each of this project's packages from a user's package of the same name.
MARKER_FILES = {"hiddenprobe": "launcher.py", "stages": "jobs/shards.py", "pipeline": "planning/nodes.py"}


def check_not_shadowed(packages: Sequence[str], folders: Sequence[str]) -> None:
    """Refuse a user's module that an import from these folders would find in place of one of `packages`."""
    for package in packages:
        spec = PathFinder.find_spec(package, list(folders))
        if spec and spec.origin:
            file = Path(spec.origin)
            if file.stem != "__init__" or not (file.parent / MARKER_FILES[package]).exists():
                raise InputError(
                    f"{file} shadows hiddenprobe's own package '{package}'. "
                    "Rename it, or work in another folder."
                )


def main() -> None:
    try:
        check_not_shadowed(["pipeline", "stages"], sys.path)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    import_module("stages")  # now, before the folders of the user's code join the search path
    import_module("pipeline.cli").main()
