"""The SHA-256 of a user's files. Each is read once, and its hash kept for as long as its stamp stays."""

import hashlib
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hiddenprobe.core import user_cache

MIN_KEPT_BYTES = 2**14  # a smaller file is as quick to hash again
# A file system's clock may tick as slowly as this, so a newer file could change again under the same stamp.
SETTLED_NANOSECONDS = 2 * 10**9


def stamp_of(file: Path) -> str:
    """Return what any write to the file changes. No program can put its change time back."""
    try:
        status = file.stat()
    except OSError:
        return "absent"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def hashes_of(files: Sequence[Path]) -> list[bytes]:
    """Return each file's hash, or raise OSError."""
    keys = [_key_of(file) for file in files]
    kept = user_cache.read("hashes", filter(None, keys))
    hashes = [bytes.fromhex(kept[key]) if key in kept else b"" for key in keys]
    small = [row for row, key in enumerate(keys) if not key]
    large = [row for row, key in enumerate(keys) if key and key not in kept]
    for row in small:
        hashes[row] = _hash(files[row])
    with ThreadPoolExecutor() as threads:
        for row, digest in zip(large, threads.map(_hash, [files[row] for row in large]), strict=True):
            hashes[row] = digest
    unchanged = [row for row in large if _key_of(files[row]) == keys[row]]
    user_cache.write("hashes", {keys[row]: hashes[row].hex() for row in unchanged})
    return hashes


def _key_of(file: Path) -> str:
    """Return what the file's hash is kept under, which a move does not change, or "" not to keep it."""
    status = file.stat()
    if status.st_size < MIN_KEPT_BYTES or time.time_ns() - status.st_ctime_ns < SETTLED_NANOSECONDS:
        return ""
    return f"{status.st_ino} {file.name!a} {stamp_of(file)}"


def _hash(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
