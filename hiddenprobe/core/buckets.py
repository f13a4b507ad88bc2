"""Copies on this machine of objects in a bucket, for the readers that need files.

Each process fetches only what it reads. A copy has its object's size and time, and serves while those stay.
"""

import contextlib
import io
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import platformdirs
from pyarrow import fs

from hiddenprobe.core.errors import InputError, Unreadable, describe_error
from hiddenprobe.core.storage import Location

CACHE = "buckets-1"  # the number is the format's version
MAX_KEPT_BYTES, MIN_KEPT_SECONDS = 16 * 2**30, 3600
# S3 keeps times to the second, so an object that is newer than this could change again under the same stamp.
SETTLED_SECONDS = 1.1
THREADS = 16


class Stamp(NamedTuple):
    size: int
    written_at: int  # in nanoseconds


def is_in_bucket(name: object) -> bool:
    return str(name).startswith(("s3://", "gs://"))


def cache_folder(name: str) -> Path:
    return platformdirs.user_cache_path("hiddenprobe") / name


def listing(folder: Location, recursive: bool = True) -> dict[str, Stamp]:
    """Return the objects below a prefix, by their names within it. None of them is read."""

    def list_once() -> dict[str, Stamp]:
        try:
            infos = folder.filesystem.get_file_info(fs.FileSelector(folder.path, True, recursive))
        except NotADirectoryError:
            return {}
        except OSError as error:
            raise InputError(f"cannot list {folder} ({describe_error(error)}).") from None
        stamps = {
            info.path[len(folder.path) + 1 :]: Stamp(info.size, info.mtime_ns)
            for info in infos
            if info.is_file
        }
        for name in stamps:
            if {"", ".", ".."} & set(name.split("/")):
                raise InputError(f"{folder} has the object {name!a:.100}, whose name is no path within it.")
        return stamps

    stamps = list_once()
    if not any(_is_fresh(stamp, time.time()) for stamp in stamps.values()):
        return stamps
    time.sleep(SETTLED_SECONDS)
    return list_once()


def stamp_of(file: Location) -> Stamp | None:
    """Return None if there is no such object."""
    try:
        info = file.filesystem.get_file_info(file.path)
    except OSError as error:
        raise Unreadable("unreadable", f"{file} cannot be reached ({describe_error(error)})") from None
    return Stamp(info.size, info.mtime_ns) if info.is_file else None


def local_file(name: str | Location | Path) -> Path:
    """Return a file itself, or an up-to-date copy of an object, which exists only if the object does."""
    if not is_in_bucket(name):
        return Path(str(name))
    file = Location.of(str(name))
    stamp, copy = stamp_of(file), _copy_of(file)
    if stamp:
        download({copy: (file, stamp)})
    elif copy.is_file():
        copy.unlink(missing_ok=True)
    return copy


def local_folder(name: str, choose: Callable[[list[str]], list[str]]) -> Path:
    """Return a folder with up-to-date copies of the objects that `choose` takes among a prefix's."""
    folder = Location.of(name)
    stamps, copy = listing(folder), _copy_of(folder)
    if not stamps:
        raise Unreadable("unreadable", "there is no such folder")
    for file in filter(Path.is_file, copy.rglob("[!.]*")):
        if not is_current(file, stamps.get(file.relative_to(copy).as_posix())):
            file.unlink(missing_ok=True)
    download({copy / each: (folder / each, stamps[each]) for each in choose(sorted(stamps))})
    copy.mkdir(parents=True, exist_ok=True)
    return copy


def open_object(file: Location) -> IO[bytes]:
    """Open an object to read some parts of it, such as the index of an archive."""
    return io.BufferedReader(_ReadByRanges(file), 2**16)


class _ReadByRanges(io.RawIOBase):
    """Seeks without a request. Arrow's own file cannot seek to its end in Cloud Storage."""

    def __init__(self, file: Location) -> None:
        self.file, self.position = file.open(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.file.size())[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self.file.size() - self.position)
        content = self.file.read_at(count, self.position) if count > 0 else b""
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)


def is_current(copy: Path, stamp: Stamp | None) -> bool:
    try:
        status = copy.stat()
    except OSError:
        return False
    return stamp == (status.st_size, status.st_mtime_ns)


def download(objects: Mapping[Path, tuple[Location, Stamp]]) -> None:
    """Bring each of these copies up to date."""
    _make_room(int(time.time() // 600))
    stale = [(copy, *source) for copy, source in objects.items() if not is_current(copy, source[1])]
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(lambda job: _download(*job), stale))


def _download(copy: Path, file: Location, stamp: Stamp) -> None:
    if _is_fresh(stamp, time.time()):
        time.sleep(SETTLED_SECONDS)
    try:
        Location(str(copy)).write_chunks(file.chunks())
        os.utime(copy, ns=(stamp.written_at, stamp.written_at))
    except OSError as error:
        raise Unreadable("unreadable", f"{file} cannot be fetched ({describe_error(error)})") from None


def _is_fresh(stamp: Stamp, now: float) -> bool:
    return abs(now - stamp.written_at / 1e9) < SETTLED_SECONDS


def _copy_of(location: Location) -> Path:
    if ".." in location.path.split("/"):
        raise Unreadable("unreadable", f"{location} has '..' in it")
    return cache_folder(CACHE) / location.scheme / location.path


@lru_cache(maxsize=1)
def _make_room(period: int) -> None:
    """Delete the copies that were fetched first, past the limit. A process does so once in each period."""
    with contextlib.suppress(OSError):  # another may be doing the same
        copies = [(file.stat(), file) for file in cache_folder(CACHE).rglob("*") if file.is_file()]
        total = 0
        for status, file in sorted(copies, key=lambda copy: -copy[0].st_ctime):
            total += status.st_size
            if total > MAX_KEPT_BYTES and time.time() - status.st_ctime > MIN_KEPT_SECONDS:
                file.unlink()
