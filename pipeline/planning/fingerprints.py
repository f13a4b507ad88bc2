"""Tell whether a user's file has changed, wherever it now lies."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, listed
from hiddenprobe.core.hashes import hashes_of, stamp_of
from hiddenprobe.core.keys import digest


@dataclass(frozen=True)
class Fingerprints:
    """The files that a key is made of, as they were at that time."""

    digests: dict[Path, str | None]  # None for one that cannot be read; its reader will say why
    stamps: dict[Path, str]

    @classmethod
    def of(cls, files: Iterable[Path], setting: str = "") -> Self:
        """Given the `setting` that led to them, files that cannot be read are refused in its name."""
        stamps = {file: stamp_of(file) for file in files}  # first, so that a change while hashing shows too
        readable = [file for file in stamps if setting or os.access(file, os.R_OK)]
        try:
            hashes = {
                file: value.hex()[:16] for file, value in zip(readable, hashes_of(readable), strict=True)
            }
        except OSError as error:
            raise InputError(f"{setting or 'zoo'}: cannot read {error.filename}: {error.strerror}.") from None
        return cls({file: hashes.get(file) for file in stamps}, stamps)

    def in_order(self) -> list[str | None]:
        return list(self.digests.values())

    def stamp(self) -> str:
        return digest(list(self.stamps.values()))

    def check_untouched(self) -> None:
        """Raise InputError if one has been written since, even if it has then been put back."""
        if touched := [file for file, stamp in self.stamps.items() if stamp_of(file) != stamp]:
            raise InputError(
                f"{listed(touched, 3)} changed during the run, so what was read is not kept. Run again."
            )


NO_FILES = Fingerprints({}, {})


def code_fingerprint(name: str, setting: str) -> str:
    """Fingerprint the module in "package.module:name", and any other file that defines the name."""
    return "+".join(map(str, Fingerprints.of(user_code.source_files(name, setting), setting).in_order()))
