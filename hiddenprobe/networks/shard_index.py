"""The index of a checkpoint that is cut into several files, as Hugging Face's libraries write it."""

import json
import os
from pathlib import Path, PurePosixPath

from hiddenprobe.core.errors import Corrupt, TooLarge, Unreadable, WrongTensors

MAX_INDEX_BYTES = 32 * 2**20


def is_index(file: Path) -> bool:
    """Return whether `file` is named as an index, such as `model.safetensors.index.fp16.json` too."""
    name = file.name.lower()
    return name.endswith(".json") and (".safetensors.index." in name or ".bin.index." in name)


def indexes_in(folder: Path) -> list[Path]:
    try:
        return sorted(file for file in folder.iterdir() if is_index(file) and not file.name.startswith("."))
    except (OSError, ValueError):
        return []


def read_index(index: Path) -> dict[Path, list[str]]:
    """Return the names of the tensors in each shard."""
    if not os.path.isfile(index):
        raise Unreadable("unreadable", "there is no such file")
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise TooLarge(f"its index of shards is past the limit of {MAX_INDEX_BYTES >> 20} MiB")
    try:
        content = json.loads(index.read_bytes())
    except OSError as error:
        raise Unreadable("unreadable", str(error.strerror)) from None
    except (ValueError, RecursionError) as error:
        raise Corrupt(f"not a whole index of shards ({str(error)[:120]})") from None
    places = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(places, dict) or not all(isinstance(shard, str) for shard in places.values()):
        raise WrongTensors("it has no 'weight_map' from the names of tensors to their shards")
    shards: dict[Path, list[str]] = {}
    paths = {shard: _shard_path(index, shard) for shard in dict.fromkeys(places.values())}
    for name, shard in places.items():
        shards.setdefault(paths[shard], []).append(name)
    return shards


def _shard_path(index: Path, shard: str) -> Path:
    """Return where a shard lies. It may be a link, since every file in Hugging Face's cache is one."""
    path = PurePosixPath(shard.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts or not shard.isprintable():
        raise Unreadable("unreadable", f"its shard {shard!a:.100} does not lie inside its folder")
    return index.parent / path


def shards_of(index: Path) -> list[Path]:
    """Return those of an index's shards that exist. Whatever is wrong with it is told when it is read."""
    try:
        return sorted(filter(os.path.isfile, read_index(index)))
    except Unreadable:
        return []
