"""Tell whether a user's file has changed, wherever it now lies."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError

# Planning must be quick, so a larger file is known by its size, its time and its two ends.
HASHED_WHOLE = 32 * 2**20
FOLDER_HASHED_WHOLE = 256 * 2**20
END_BYTES = 2**12


def fingerprint(file: Path, setting: str, whole_up_to: int = HASHED_WHOLE) -> str:
    """Return a digest of `file`. An error names the `setting` that led to it."""
    try:
        stat = file.stat()
        with file.open("rb") as stream:
            if stat.st_size <= whole_up_to:
                return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
            head = stream.read(END_BYTES)
            stream.seek(max(0, stat.st_size - END_BYTES))
            stamp = f"{stat.st_size} {stat.st_mtime_ns}".encode()
            return hashlib.sha256(stamp + head + stream.read()).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{setting}: cannot read {file}: {error.strerror}.") from None


def fingerprints(files: Sequence[Path]) -> list[str | None]:
    """Return a digest of each file, or None for one that cannot be read. Its reader will say why."""
    whole_up_to = FOLDER_HASHED_WHOLE if sum(map(os.path.getsize, files)) <= FOLDER_HASHED_WHOLE else 0
    return [fingerprint(file, str(file), whole_up_to) if os.access(file, os.R_OK) else None for file in files]


def code_fingerprint(name: str, setting: str) -> str:
    """Fingerprint the module in "package.module:name", and any other file that defines the name."""
    return "+".join(fingerprint(file, setting) for file in user_code.source_files(name, setting))
