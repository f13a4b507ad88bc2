"""Where a run keeps things."""

import hashlib
from pathlib import Path

import platformdirs

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.paths import is_in_ray_job
from hiddenprobe.core.storage import Location

RUN_FILE = "run.json"  # in a run's scratch folder: which experiment it is


def open_root(name: str) -> Location:
    root = Location.of(name)
    if root.is_local:
        if is_in_ray_job(Path(root.path)):
            raise InputError(
                f"the root {root} lies in the job's unpacked copy, which Ray deletes and other nodes do not "
                "share. Give --root an absolute path that every node sees, or an s3:// address."
            )
        existing = next(path for path in (Path(root.path), *Path(root.path).parents) if path.exists())
        if not existing.is_dir():
            raise InputError(f"--root: {existing} is a file, not a folder.")
    return root


def driver_folder(root: Location) -> Path:
    """Return the folder for logs and the SQLite store, which cannot live in an object store."""
    if root.is_local:
        return Path(root.path)
    return platformdirs.user_data_path("hiddenprobe") / hashlib.sha256(str(root).encode()).hexdigest()[:12]
