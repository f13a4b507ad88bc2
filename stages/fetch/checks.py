"""Check that a file has the format that its name says, and the digest that was published."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hiddenprobe.zoo.published.sources import PublishedFile

_TAR = rb"\x1f\x8b|\xfd7zXZ|.{257}ustar"
_TEXT = rb"(\xef\xbb\xbf)?\s*"
MAGIC = {"zip": rb"PK", "tar": _TAR, "xz": _TAR, "json": _TEXT + rb"\{", "csv": _TEXT + rb"(\d|[\w ]+,)"}


class FileCheck:
    """The check of one file. Stream its bytes through `watch`, and then ask for any `problem`."""

    def __init__(self, source: PublishedFile, size: int, verify: bool) -> None:
        self.source, self.head, self.size = source, b"", size
        self.expected = source.digest if verify else None
        self.hashes: dict[str, Any] = {"sha256": hashlib.sha256()}
        if self.expected and self.expected[0] == "md5":
            self.hashes["md5"] = hashlib.md5(usedforsecurity=False)
        if self.expected and self.expected[0] == "git-blob":
            self.hashes["git-blob"] = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.head += chunk[: 512 - len(self.head)]
            for hasher in self.hashes.values():
                hasher.update(chunk)
            yield chunk

    def problem(self) -> str | None:
        suffix = self.source.name.rpartition(".")[2]
        if not re.match(MAGIC[suffix], self.head, re.DOTALL):
            return f"it is not a .{suffix} file: it begins {self.head[:24]!r}"
        if self.expected and (actual := self.hashes[self.expected[0]].hexdigest()) != self.expected[1]:
            return (
                f"its {self.expected[0]} digest is {actual}, not the published {self.expected[1]} "
                "(for a subset or a miniature, set zoo.verify=false)"
            )
        return None

    def record(self) -> dict[str, object]:
        return {
            "size": self.size,
            "sha256": self.hashes["sha256"].hexdigest(),
            "verified": bool(self.expected),
        }
