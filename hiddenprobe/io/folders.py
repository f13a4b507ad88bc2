"""Find the checkpoints in a folder, and say what else is there."""

import os
import re
from collections import defaultdict, deque
from pathlib import Path
from typing import NamedTuple

from hiddenprobe.io.checkpoint_files import without_parts
from hiddenprobe.io.shards import is_index

# Files with these endings hold networks, but just as often other things.
SHARED_SUFFIXES = (".bin", ".pth.tar", ".pt.tar", ".th", ".pkl", ".pickle", ".zip", ".h5", ".hdf5")
SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".npz", ".onnx", ".keras", *SHARED_SUFFIXES)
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


def search_folder(top: Path) -> FolderContents:
    """Find the checkpoints at any depth, in order of name, with a folder's files before its subfolders'.

    Links are followed. A folder that can be reached in several ways is read once, under its real name if
    that lies within `top`. An index stands for its shards.
    """
    checkpoints, skipped = [], defaultdict(list)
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
        for entry in entries:
            path = folder / entry.name
            if entry.name.startswith((".", "__MACOSX")):
                skipped["hidden files and folders skipped"].append(path)
            elif entry.is_symlink() and os.path.isdir(path):
                queue.append(path)  # after every real folder
            elif entry.is_dir(follow_symlinks=False):
                queue.appendleft(path)
            elif entry.name.lower().endswith(SUFFIXES) or is_index(path):
                checkpoints.append(path)
            elif entry.is_symlink() and not os.path.exists(path):
                skipped["links that lead nowhere"].append(path)
            else:
                skipped[OTHER_FILES].append(path)
    checkpoints.sort(key=lambda path: (path.parent.parts, path.name))
    return FolderContents(
        without_parts(checkpoints), {reason: sorted(paths) for reason, paths in skipped.items()}
    )
