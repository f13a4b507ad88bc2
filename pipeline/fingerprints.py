"""Tell whether a user's file has changed, wherever it now lies."""

import hashlib
from pathlib import Path

from hiddenprobe.errors import InputError

# Planning must be quick, so a larger file is known by its size, its time and its two ends.
HASHED_WHOLE = 32 * 2**20


def fingerprint(file: Path, setting: str) -> str:
    try:
        status = file.stat()
        with file.open("rb") as stream:
            if status.st_size <= HASHED_WHOLE:
                return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
            head = stream.read(2**16)
            stream.seek(-(2**16), 2)
            stamp = f"{status.st_size} {status.st_mtime_ns}".encode()
            return hashlib.sha256(stamp + head + stream.read()).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{setting}: cannot read {file}: {error.strerror}.") from None
