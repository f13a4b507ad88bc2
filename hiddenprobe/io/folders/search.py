"""Find the checkpoints in a folder, and say what else is there."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hiddenprobe.core.root_layout import DESCRIPTION, WEIGHTS
from hiddenprobe.io.folders.parts import all_files_of, without_parts
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.other_formats import format_of_file
from hiddenprobe.networks.shard_index import is_index

# Files with these endings hold networks, but just as often other things.
SHARED_SUFFIXES = (".bin", ".pth.tar", ".pt.tar", ".th", ".pkl", ".pickle", ".zip", ".h5", ".hdf5")
SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".npz", ".pt2", ".onnx", ".keras", *SHARED_SUFFIXES)
TRAINING_FILE = re.compile(
    r"(.*[._-])?(optim(i[sz]er)?(_states?)?|scheduler|scaler|sampler|rng(_states?)?|random_states|training_args"
    r"|vec_?normalize|replay_buffer|pytorch_variables|evaluations)([_-]\d+)*\.\w+"
)
TRAINING_FILES = "files skipped, since they hold the state of training and no network"
OTHER_FILES = "files skipped, since they do not end as a checkpoint does"


class FolderContents(NamedTuple):
    checkpoints: list[Path]
    # The other paths, by the reason for skipping them.
    skipped: dict[str, list[Path]]


def is_training_file(file: Path) -> bool:
    """Return whether a file is named as those that trainers write beside a model, such as `optimizer.pt`."""
    return bool(TRAINING_FILE.fullmatch(file.name.lower()))


def _is_bare_checkpoint(file: Path) -> bool:
    """Ray's examples used to save to a name with no ending, such as `checkpoint_3/checkpoint`."""
    return "." not in file.name and bool(re.fullmatch(r"checkpoint_\d+", file.parent.name))


def checkpoint_noun(family: Family[Any, Any]) -> str:
    return family.folder_noun or f"{', '.join(SUFFIXES)} file"


def not_of(family: Family[Any, Any]) -> str:
    """Return the reason for skipping weights that are no checkpoint of this family."""
    return f"files skipped, since they belong to no {checkpoint_noun(family)}"


def search_folder(top: Path, family: Family[Any, Any], is_excluded: Callable[[Path], bool]) -> FolderContents:
    """Find the family's checkpoints at any depth, in the order of their names.

    Links are followed. A folder that can be reached in several ways is read once, under its real name if
    that lies within `top`. The parts of a checkpoint, such as an index's shards, are not listed.
    """
    weight_files, skipped = [], defaultdict(list)
    queue, visited = deque([top]), set(top.resolve().parents)
    while queue:
        folder = queue.popleft()
        if folder.resolve() in visited:
            skipped["links skipped, since they lead to a folder above or to one already read"].append(folder)
            continue
        visited.add(folder.resolve())
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            skipped["folders that cannot be read"].append(folder)
            continue
        if folder != top and {DESCRIPTION, WEIGHTS} <= {entry.name for entry in entries}:
            skipped["folders skipped, since each is a predictor"].append(folder)
            continue
        for entry in entries:
            path = folder / entry.name
            if is_excluded(path):
                continue
            if entry.name.startswith((".", "__MACOSX")):
                skipped["hidden files and folders skipped"].append(path)
            elif entry.is_symlink() and os.path.isdir(path):
                queue.append(path)  # after every real folder
            elif entry.is_dir(follow_symlinks=False):
                queue.appendleft(path)
            elif entry.name.lower().endswith(SUFFIXES) or is_index(path) or _is_bare_checkpoint(path):
                weight_files.append(path)
            elif entry.is_symlink() and not os.path.exists(path):
                skipped["links that lead nowhere"].append(path)
            else:
                skipped[OTHER_FILES].append(path)
    checkpoints = without_parts(family.checkpoints_among(weight_files, skipped[OTHER_FILES]))
    skipped[not_of(family)] = weight_files
    by_reason = defaultdict(list)
    for reason, paths in without_parts_of(checkpoints, skipped).items():
        for path in paths:
            other = format_of_file(path)
            by_reason[f"files skipped, since each is {other}" if other else reason].append(path)
    return FolderContents(sorted(checkpoints, key=str), by_reason)


def without_parts_of(checkpoints: list[Path], skipped: Mapping[str, list[Path]]) -> dict[str, list[Path]]:
    """Return the skipped paths that are none of these checkpoints, lie in none, and are read with none."""
    whole = set(checkpoints)
    others = {reason: [path for path in paths if path not in whole] for reason, paths in skipped.items()}
    parts = set(all_files_of(checkpoints)) if any(others.values()) else set()
    return {
        reason: sorted(path for path in paths if path not in parts and whole.isdisjoint(path.parents))
        for reason, paths in others.items()
    }
