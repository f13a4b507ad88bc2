"""Tell whether a user's file has changed, wherever it now lies."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError

# Planning must be quick, so a larger file is known by its size, its time and its two ends.
HASHED_WHOLE = 32 * 2**20
FOLDER_HASHED_WHOLE = 256 * 2**20
END = 2**12


def fingerprint(file: Path, setting: str, whole_up_to: int = HASHED_WHOLE) -> str:
    try:
        status = file.stat()
        with file.open("rb") as stream:
            if status.st_size <= whole_up_to:
                return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
            head = stream.read(END)
            stream.seek(max(0, status.st_size - END))
            stamp = f"{status.st_size} {status.st_mtime_ns}".encode()
            return hashlib.sha256(stamp + head + stream.read()).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{setting}: cannot read {file}: {error.strerror}.") from None


def fingerprints(files: Sequence[Path], setting: str) -> list[str]:
    small = sum(file.stat().st_size for file in files) <= FOLDER_HASHED_WHOLE
    return [fingerprint(file, setting, FOLDER_HASHED_WHOLE * small) for file in files]


def code_fingerprint(name: str, setting: str) -> str:
    """Of the module in "package.module:name", and of the file that defines the name if that is another."""
    return "+".join(fingerprint(file, setting) for file in user_code.source_files(name, setting))
