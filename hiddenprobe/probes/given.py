"""Probes that the user gives: an array, texts, or a folder of images."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hiddenprobe.core.errors import BAD_ARRAY_HEADER, InputError, describe_error, listed
from hiddenprobe.core.paths import expand_home
from hiddenprobe.io.tables.label_tables import decode_text
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.registry import get_family
from hiddenprobe.probes.fixed import MAX_PROBES

MAX_FILE_BYTES, MAX_TEXT_FILE_BYTES = 2**30, 2**24
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff")

# An array whose first axis counts probes, texts, or image files.
GivenProbes = np.ndarray | list[str] | list[Path]


def read_probes(path: Path, is_text: bool = False, setting: str = "probes.file") -> GivenProbes:
    """Read a folder of images, a file with a text on each line, or a `.npy` file. Nothing is unpickled."""
    with _naming(f"{setting}: {path}"):
        try:
            if path.is_dir():
                return image_files(path)
            if not path.is_file():
                raise InputError("there is no such file.")
            return _read_texts(path) if is_text or path.suffix.lower() == ".txt" else _read_array(path)
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}.") from None


def file_bank(
    architecture: Architecture, path: Path, is_text: bool = False, setting: str = "probes.file"
) -> Bank:
    return _bank(architecture, read_probes(path, is_text, setting), f"{setting}: {path}")


def argument_bank(architecture: Architecture, probes: Any) -> Bank:
    """Return the bank for the argument `probes` of a public function: an array, texts or a path."""
    if isinstance(probes, str | os.PathLike):
        return file_bank(architecture, expand_home(probes), setting="probes")
    with _naming("probes"):
        if hasattr(probes, "detach"):  # a tensor, which may be on a GPU or of a type that NumPy lacks
            probes = (probes.float() if probes.is_floating_point() else probes).detach().cpu()
        try:
            array = np.asarray(probes)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"expected a count, an array or texts ({describe_error(error)}).") from None
        is_text = (
            array.ndim == 1 and 0 < len(array) <= MAX_PROBES and all(isinstance(item, str) for item in probes)
        )
        given = list(map(str, probes)) if is_text else _checked(array)
    return _bank(architecture, given, "probes")


def image_files(folder: Path) -> list[Path]:
    """Return the images at any depth, in order of name. Any other file but a hidden one is refused."""
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(folder).parts)
        and file.name not in ("Thumbs.db", "desktop.ini")
    ]
    if others := [file.name for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]:
        raise InputError(f"a folder of probes must hold only images, but it has {listed(others, 3)}.")
    if not 0 < len(files) <= MAX_PROBES:
        raise InputError(f"it must hold 1 to {MAX_PROBES:,} images, but it has {len(files):,}.")
    return files


def _bank(architecture: Architecture, probes: Any, subject: str) -> Bank:
    family = get_family(architecture.family)
    with _naming(subject):
        if isinstance(probes, np.ndarray):
            return family.array_bank(architecture, probes)
        return (family.text_bank if isinstance(probes[0], str) else family.image_bank)(architecture, probes)


def _read_texts(file: Path) -> list[str]:
    if file.stat().st_size > MAX_TEXT_FILE_BYTES:
        raise InputError(f"it is over the limit of {MAX_TEXT_FILE_BYTES >> 20} MiB.")
    lines = decode_text(file, file.read_bytes()).replace("\r", "\n").split("\n")
    texts = [line.strip() for line in lines if line.strip()]
    if not 0 < len(texts) <= MAX_PROBES:
        raise InputError(
            f"it must hold 1 to {MAX_PROBES:,} texts, one on each line, but it has {len(texts):,}."
        )
    return texts


def _read_array(file: Path) -> np.ndarray:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        probes = np.lib.format.open_memmap(file, mode="r")
        if 4 * probes.size > MAX_FILE_BYTES:
            raise ValueError(f"as float32 it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    except (*BAD_ARRAY_HEADER, EOFError) as error:
        raise InputError(f"cannot read it as a .npy array of numbers: {error}") from None
    return _checked(probes)


def _checked(probes: np.ndarray) -> np.ndarray:
    """Return a copy, as int64 if it holds integers and else as float32."""
    if probes.dtype.kind not in "fiu" or probes.ndim < 2 or not probes.size or len(probes) > MAX_PROBES:
        raise InputError(
            f"it must hold 1 to {MAX_PROBES:,} probes as real numbers, one probe along the first axis, "
            f"but it is {probes.dtype} of shape {probes.shape}."
        )
    with np.errstate(over="ignore"):
        values = np.array(probes, np.float32 if probes.dtype.kind == "f" else np.int64, order="C")
    if not np.isfinite(values).all():
        raise InputError("it holds values that are not finite.")
    return values


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
