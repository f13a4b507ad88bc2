"""List an archive once, and then read any member by its position. A member's name is never used as a path."""

from __future__ import annotations

import gzip
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.paths import printable
from hiddenprobe.core.storage import Location

# What the standard library raises for a damaged file.
DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    gzip.BadGzipFile,
    EOFError,
    struct.error,
    NotImplementedError,
    UnicodeError,
)
COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
IN_TAR = -1


class Entry(NamedTuple):
    name: str
    offset: int
    packed: int
    size: int
    method: int
    crc: int | None


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Unreadable("too large", f"{size:,} bytes is past the limit of {limit:,} (zoo.max_member_mb)")


def inflate(file: IO[bytes], offset: int, packed: int, size: int, method: int, crc: int | None) -> bytes:
    """A zip member. No more than its declared `size` is ever decompressed."""
    file.seek(offset)
    magic, name_length, extra_length = struct.unpack("<4s22xHH", file.read(30))
    if magic != b"PK\3\4":
        raise zipfile.BadZipFile("a member's header is missing")
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"compression method {method} is not supported")
    file.seek(offset + 30 + name_length + extra_length)
    data = file.read(min(packed, 2 * size + 1024))
    data = zlib.decompressobj(-15).decompress(data, size + 1) if method else data
    if len(data) != size or (crc is not None and zlib.crc32(data) != crc):
        raise zipfile.BadZipFile("a member fails its size or checksum")
    return data


class Archive:
    def __init__(self, file: IO[bytes], sequential: bool) -> None:
        self.file = file
        # A compressed tar can only be read from its start, in order.
        self.sequential = sequential
        self.irregular = 0

    def entries(self) -> Iterator[Entry]:
        """The regular files. Links, devices and sparse files are left out, and counted in `irregular`."""
        if not self.sequential and self.file.read(2) == b"PK":
            for info in zipfile.ZipFile(self.file).infolist():
                if not info.is_dir():
                    place = (
                        info.header_offset,
                        info.compress_size,
                        info.file_size,
                        info.compress_type,
                        info.CRC,
                    )
                    yield Entry(_tidy(info.filename), *place)
            return
        self.file.seek(0)
        with tarfile.open(fileobj=self.file, mode="r:", tarinfo=_BoundedHeader) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep a million of them
                if member.isfile() and not member.issparse():
                    yield Entry(
                        _tidy(member.name), member.offset_data, member.size, member.size, IN_TAR, None
                    )
                elif not member.isdir():
                    self.irregular += 1
            self._check_end(tar.offset)

    def _check_end(self, offset: int) -> None:
        """tarfile takes a damaged header for the end. From a true end on, there are only zeros."""
        self.file.seek(offset)
        while chunk := self.file.read(2**20):
            if chunk.strip(b"\0"):
                raise EOFError(f"a header is damaged or cut short at byte {offset:,}")
        if self.file.tell() < offset + tarfile.BLOCKSIZE:
            raise EOFError("its end is missing")

    def read(self, entry: Entry, limit: int) -> bytes:
        check_size(entry.size, limit)
        if entry.method == IN_TAR:
            self.file.seek(entry.offset)
            return self.file.read(entry.size)
        try:
            return inflate(self.file, *entry[1:])
        except DAMAGE as error:
            raise Unreadable("corrupt", str(error)) from None


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. Left alone, it reads a long name of any size into memory."""
        if not self.isfile() and self.size > 2**20:
            raise EOFError("a header is too large")
        return super()._proc_member(tar)  # type: ignore[misc]


@contextmanager
def open_archive(location: Location) -> Iterator[Archive]:
    """A zip or a tar, compressed or not, known by its content."""
    with ExitStack() as stack:
        raw = io.FileIO(location.path) if location.is_local else location.open()
        file = stack.enter_context(io.BufferedReader(raw, 2**14 if location.is_local else 2**21))
        head = file.peek(6)
        opener = next((each for magic, each in COMPRESSED.items() if head.startswith(magic)), None)
        try:
            yield Archive(stack.enter_context(opener(file)) if opener else file, opener is not None)
        except DAMAGE as error:
            raise InputError(
                f"{location} is damaged, cut short or no archive ({error}). Get it again."
            ) from None


def _tidy(name: str) -> str:
    return printable(name.replace("\\", "/").removeprefix("./"))
