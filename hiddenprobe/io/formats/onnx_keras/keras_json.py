"""Find the JSON of a Keras model beside a file of its weights, without listing a large folder each time."""

import json
import os
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

MODEL_CLASSES = ("Sequential", "Functional", "Model")
MAX_JSON_BYTES = 2**24
MAX_WATCHED_JSONS = 32  # in a folder with more, an edit within one is noticed only after RECHECK_SECONDS
RECHECK_SECONDS = 10


def model_json_for(file: Path) -> Path | None:
    """Return the architecture beside a file of weights: `<stem>.json`, or the folder's one Keras model."""
    for candidate in own_jsons(file):
        if _is_model_json(candidate):
            return candidate
    folder = file.parent.absolute()
    try:
        version = _version(folder)
        jsons = _jsons_in(folder, version)
    except OSError:
        return None
    if len(jsons) > MAX_WATCHED_JSONS:
        jsons = _models_among_many(folder, version, time.monotonic() // RECHECK_SECONDS)
    models = [path for path in jsons if _is_model_json(path)]
    return file.parent / models[0].name if len(models) == 1 else None


def own_jsons(file: Path) -> list[Path]:
    stems = dict.fromkeys((file.stem, file.stem.removesuffix(".weights")))
    return [file.parent / f"{stem}.json" for stem in stems]


def _version(path: Path) -> tuple[int, ...]:
    """Return a key that changes whenever a file, or a folder's list of names, does."""
    status, now = path.stat(), time.time_ns()
    # Two changes within one tick of the file system's clock get the same time, so a fresh one says nothing.
    tick = 2 * 10**7 if status.st_ctime_ns % 10**9 else 2 * 10**9
    is_fresh = abs(now - status.st_ctime_ns) < tick
    return status.st_ino, status.st_size, status.st_mtime_ns, now if is_fresh else status.st_ctime_ns


@lru_cache(maxsize=256)
def _jsons_in(folder: Path, version: tuple[int, ...]) -> list[Path]:
    return [folder / name for name in os.listdir(folder) if name.endswith(".json") and name[0] != "."]


@lru_cache(maxsize=256)
def _models_among_many(folder: Path, version: tuple[int, ...], period: float) -> list[Path]:
    """Return at most two, which is enough to tell whether there is exactly one."""
    return [path for path in _jsons_in(folder, version) if _is_model_json(path)][:2]


def _is_model_json(path: Path) -> bool:
    try:
        return path.is_file() and _holds_model(path.absolute(), _version(path))
    except OSError:
        return False


@lru_cache(maxsize=2**16)
def _holds_model(path: Path, version: tuple[int, ...]) -> bool:
    if path.stat().st_size > MAX_JSON_BYTES:
        return False
    try:
        content: Any = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and content.get("class_name") in MODEL_CLASSES and "config" in content
