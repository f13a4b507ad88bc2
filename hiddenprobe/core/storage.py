"""One way to name, read and write files, on a disk or in an object store."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.paths import absolute_path, printable

READ_AHEAD_BYTES = 64 * 2**20


@cache
def _filesystem(scheme: str) -> fs.FileSystem:
    if scheme == "s3":
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return fs.S3FileSystem(region=region, endpoint_override=endpoint)
    if scheme == "gs":
        # Without a limit, Arrow retries a lost connection or missing credentials for a quarter of an hour.
        options: dict[str, Any] = {"retry_time_limit": timedelta(minutes=2)}
        if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
            protocol, _, endpoint = emulator.rstrip("/").rpartition("://")
            options |= {"anonymous": True, "scheme": protocol or "http", "endpoint_override": endpoint}
        return fs.GcsFileSystem(**options)
    return fs.LocalFileSystem()


@dataclass(frozen=True, order=True)
class Location:
    """A file or folder: an absolute `path`, or `bucket/key` under a `scheme`."""

    path: str
    scheme: str = ""

    @classmethod
    def of(cls, name: str | os.PathLike[str]) -> Location:
        """Parse a local path, or a `file://`, `s3://` or `gs://` address."""
        scheme, marker, rest = str(name).partition("://")
        if not marker or scheme == "file":
            path = str(absolute_path(rest if marker else name))
            if printable(path) != path:
                raise InputError(f"{printable(path)} is not UTF-8 text, which Arrow needs. Rename it.")
            return cls(path)
        if scheme not in ("s3", "gs"):
            raise InputError(f"{name}: {unknown('kind of storage', scheme, ['file', 's3', 'gs'])}")
        if not rest or rest.startswith("/") or "//" in rest.rstrip("/"):
            raise InputError(f"{name}: expected {scheme}://BUCKET/FOLDER.")
        return cls(rest.rstrip("/"), scheme)

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.path.rstrip('/')}/{name}", self.scheme)

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.scheme}://{self.path}"

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.path.rpartition("/")[0] or "/", self.scheme)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _filesystem(self.scheme)

    def exists(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def size(self) -> int | None:
        """Return the file's size in bytes, or None if there is no such file."""
        return self.filesystem.get_file_info(self.path).size

    def sizes(self) -> dict[str, int]:
        """Return the size in bytes of each file below this folder, by relative name."""
        infos = self.filesystem.get_file_info(fs.FileSelector(self.path, True, recursive=True))
        return {info.path[len(self.path) + 1 :]: info.size for info in infos if info.is_file}

    def times(self) -> dict[str, float]:
        """Return when each file in this folder was last written, in seconds by the store's own clock."""
        infos = self.filesystem.get_file_info(fs.FileSelector(self.path, True))
        return {info.base_name: info.mtime_ns / 1e9 for info in infos if info.is_file}

    def children(self) -> list[Location]:
        """Return the files and folders directly in this folder, sorted."""
        if self.is_local:
            names = os.listdir(self.path) if os.path.isdir(self.path) else []
        else:
            # On Cloud Storage, Arrow's shallow listing leaves out a folder that has no object of its own.
            selector = fs.FileSelector(self.path, True, recursive=self.scheme == "gs")
            paths = [info.path[len(self.path) + 1 :] for info in self.filesystem.get_file_info(selector)]
            names = list({path.partition("/")[0] for path in paths})
        return sorted(self / name for name in names)

    def open(self) -> pa.NativeFile:
        """Open the file for reading and seeking."""
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as file:
            return file.read()

    def read_json(self) -> Any:
        """Return the file's JSON value, or None if it is absent or cut short."""
        try:
            return json.loads(self.read())
        except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
            return None

    def write(self, data: bytes | pa.Buffer) -> None:
        self.write_chunks([data])

    def write_chunks(self, chunks: Iterable[bytes | pa.Buffer]) -> None:
        """Replace the file atomically. A write that raises leaves no part of the new content."""
        if not self.is_local:
            self._upload(iter(chunks))
            return
        partial = self._prepare_sibling(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.writelines(chunks)
            partial.replace(self.path)
        except OSError as error:
            if error.errno and not error.filename:  # a full disk does not say where
                error.filename = self.path
            raise
        finally:
            partial.unlink(missing_ok=True)

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            while chunk := file.read(2**22):
                yield chunk

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1, allow_nan=False).encode())

    def copy_to(self, target: Location) -> None:
        """Copy this file within one store. Files are never edited, so a hard link will do."""
        if not self.is_local:
            self.filesystem.copy_file(self.path, target.path)
            return
        try:
            os.link(self.path, target._prepare_sibling(target.name))
        except OSError:
            shutil.copyfile(self.path, target.path)

    def move_to(self, target: Location) -> None:
        """Rename this file within one store, over any that is there."""
        self.filesystem.move(self.path, target.path)

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        file_type = self.filesystem.get_file_info(self.path).type
        with contextlib.suppress(FileNotFoundError):
            if file_type == fs.FileType.File:
                self.filesystem.delete_file(self.path)
            elif file_type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)

    def _upload(self, chunks: Iterator[bytes | pa.Buffer]) -> None:
        """Upload the chunks, leaving no partial object.

        Arrow cannot abort an upload: closing the stream commits whatever was written. So a small file is
        buffered before the upload begins, and a large one is deleted if it fails.
        """
        buffered, size = [], 0
        for chunk in chunks:
            buffered.append(chunk)
            size += len(chunk)
            if size > READ_AHEAD_BYTES:
                break
        stream = self.filesystem.open_output_stream(self.path, compression=None)
        try:
            for chunk in chain(buffered, chunks):
                stream.write(chunk)
        except BaseException:
            with contextlib.suppress(OSError):
                stream.close()
                self.delete()
            raise
        stream.close()

    def _prepare_sibling(self, name: str) -> Path:
        """Return the local path of `name` in this file's folder, and create that folder."""
        folder = Path(self.path).parent
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name
