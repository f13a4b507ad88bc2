"""Find the checkpoints in a folder, and say what else is there."""

import os
import re
from collections import defaultdict, deque
from pathlib import Path
from typing import NamedTuple

from hiddenprobe.io.folders.parts import without_parts
from hiddenprobe.io.formats.shards import is_index
from hiddenprobe.networks.model_folders import is_model_folder, weight_files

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


def search_folder(top: Path, for_folders: bool = False) -> FolderContents:
    """Find the checkpoints at any depth, in order of name, with a folder's files before its subfolders'.

    Links are followed. A folder that can be reached in several ways is read once, under its real name if
    that lies within `top`. An index stands for its shards. With `for_folders`, the checkpoints are Hugging
    Face's folders, and no files.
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
    if for_folders:
        return _model_folders(checkpoints, skipped)
    return FolderContents(
        without_parts(checkpoints), {reason: sorted(paths) for reason, paths in skipped.items()}
    )


def _model_folders(files: list[Path], skipped: dict[str, list[Path]]) -> FolderContents:
    """Return the folders that have a config. Whatever else lies in one is a part of it, and is not listed."""
    parents = {file.parent for file in (*files, *skipped.get(OTHER_FILES, ()))}
    configured = set(filter(is_model_folder, parents))
    # A model may have parts with configs of their own, as sentence-transformers' `1_Pooling` does.
    folders = {
        folder for folder in configured if weight_files(folder) or configured.isdisjoint(folder.parents)
    }
    skipped = skipped | {"files skipped, since they lie in no folder with a config.json": files}
    outside = {
        reason: sorted(path for path in paths if folders.isdisjoint(path.parents))
        for reason, paths in skipped.items()
    }
    return FolderContents(sorted(folders), {reason: paths for reason, paths in outside.items() if paths})
