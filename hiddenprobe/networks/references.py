"""A checkpoint that stays in its own files, and is known by their path and digest."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.hashes import hashes_of, stamp_of
from hiddenprobe.core.settings import Settings


class Reference(Settings):
    """Where a network's weights lie. Tables store it as JSON, in place of them."""

    path: str  # absolute, or "organisation/model@commit" on the Hugging Face Hub
    digest: str
    settings: dict[str, Any] = Field(default_factory=dict)  # what it takes to open the files

    def __hash__(self) -> int:
        return hash((self.path, self.digest))

    def check_unchanged(self, files: Iterable[Path]) -> None:
        """Raise InputError unless `files`, which are the checkpoint's, still hold what they did."""
        try:
            problem = None if digest_of(files) == self.digest else "has changed"
        except OSError:
            problem = "has moved, or is not visible on this machine"
        if problem:
            raise InputError(
                f"{self.path} {problem}. It stays by reference, so it must remain as it was when it was "
                "first read. Put it back, or run again with '--from ingest --force'."
            )


def digest_of(files: Iterable[Path]) -> str:
    """Return a hash of the files' bytes. They are read once, for as long as they are unchanged."""
    files = tuple(files)
    if not files:
        raise FileNotFoundError("there are no files")
    return _digest(files, tuple(map(stamp_of, files)))


@lru_cache(maxsize=2**16)
def _digest(files: tuple[Path, ...], stamps: tuple[str, ...]) -> str:
    return hashlib.sha256(b"".join(hashes_of(files))).hexdigest()[:32]
