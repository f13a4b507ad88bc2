"""List an archive once, and then read any member by its position. A member's name is never used as a path."""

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

from hiddenprobe.core.errors import Corrupt, InputError, TooLarge
from hiddenprobe.core.paths import printable
from hiddenprobe.core.storage import Location

# What the standard library raises for a damaged file.
DAMAGED_FILE_ERRORS = (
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
OPENERS_BY_MAGIC: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
IN_TAR = -1  # in place of a zip's compression method


class ArchiveEntry(NamedTuple):
    """A file in an archive, and where its bytes lie."""

    name: str
    offset: int
    compressed_size: int
    size: int
    method: int
    crc: int | None


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"{size:,} bytes is past the limit of {limit:,} (zoo.max_member_mb)")


def inflate(
    file: IO[bytes], offset: int, compressed_size: int, size: int, method: int, crc: int | None
) -> bytes:
    """Read the zip member whose header is at `offset`. No more than its declared `size` is decompressed."""
    file.seek(offset)
    magic, name_length, extra_length = struct.unpack("<4s22xHH", file.read(30))
    if magic != b"PK\3\4":
        raise zipfile.BadZipFile("a member's header is missing")
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"compression method {method} is not supported")
    file.seek(offset + 30 + name_length + extra_length)
    data = file.read(min(compressed_size, 2 * size + 1024))
    data = zlib.decompressobj(-15).decompress(data, size + 1) if method else data
    if len(data) != size or (crc is not None and zlib.crc32(data) != crc):
        raise zipfile.BadZipFile("a member fails its size or checksum")
    return data


class Archive:
    """An open zip or tar file."""

    def __init__(self, file: IO[bytes], sequential: bool) -> None:
        self.file = file
        # A compressed tar can only be read from its start, in order.
        self.sequential = sequential
        self.irregular = 0

    def entries(self) -> Iterator[ArchiveEntry]:
        """Yield the regular files. Links, devices and sparse files are only counted, in `irregular`."""
        if not self.sequential and self.file.read(2) == b"PK":
            for info in zipfile.ZipFile(self.file).infolist():
                if not info.is_dir():
                    name, sizes = _normalise_name(info.filename), (info.compress_size, info.file_size)
                    yield ArchiveEntry(name, info.header_offset, *sizes, info.compress_type, info.CRC)
            return
        self.file.seek(0)
        with tarfile.open(fileobj=self.file, mode="r:", tarinfo=_BoundedHeader) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep a million of them
                if member.isfile() and not member.issparse():
                    yield ArchiveEntry(
                        _normalise_name(member.name),
                        member.offset_data,
                        member.size,
                        member.size,
                        IN_TAR,
                        None,
                    )
                elif not member.isdir():
                    self.irregular += 1
            self._check_end(tar.offset)

    def _check_end(self, offset: int) -> None:
        """Check that only zeros follow `offset`, since tarfile takes a damaged header for the end."""
        self.file.seek(offset)
        while chunk := self.file.read(2**20):
            if chunk.strip(b"\0"):
                raise EOFError(f"a header is damaged or cut short at byte {offset:,}")
        if self.file.tell() < offset + tarfile.BLOCKSIZE:
            raise EOFError("its end is missing")

    def read(self, entry: ArchiveEntry, limit: int) -> bytes:
        """Return the entry's bytes. Raise Unreadable if they are corrupt, or more than `limit`."""
        check_size(entry.size, limit)
        if entry.method == IN_TAR:
            self.file.seek(entry.offset)
            return self.file.read(entry.size)
        try:
            return inflate(self.file, *entry[1:])
        except DAMAGED_FILE_ERRORS as error:
            raise Corrupt(str(error)) from None


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        """Refuse a huge header. tarfile would read a long name of any size into memory."""
        if not self.isfile() and self.size > 2**20:
            raise EOFError("a header is too large")
        return super()._proc_member(tar)  # type: ignore[misc]


@contextmanager
def open_archive(location: Location) -> Iterator[Archive]:
    """Open a zip or a tar, compressed or not. The format is told by the content, not by the name."""
    with ExitStack() as stack:
        raw = io.FileIO(location.path) if location.is_local else location.open()
        file = stack.enter_context(io.BufferedReader(raw, 2**14 if location.is_local else 2**21))
        head = file.peek(6)
        opener = next((opens for magic, opens in OPENERS_BY_MAGIC.items() if head.startswith(magic)), None)
        try:
            yield Archive(stack.enter_context(opener(file)) if opener else file, opener is not None)
        except DAMAGED_FILE_ERRORS as error:
            raise InputError(
                f"{location} is damaged, cut short or no archive ({error}). Get it again."
            ) from None


def _normalise_name(name: str) -> str:
    return printable(name.replace("\\", "/").removeprefix("./"))
