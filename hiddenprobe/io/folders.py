"""Find the checkpoints in a folder, and say what else is there."""

import os
from collections import defaultdict, deque
from pathlib import Path
from typing import NamedTuple

SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".npz")
OTHER_FILES = "files skipped, since they do not end as a checkpoint does"


class FolderContents(NamedTuple):
    checkpoints: list[Path]
    # The other paths, by the reason for skipping them.
    skipped: dict[str, list[Path]]


def search_folder(top: Path) -> FolderContents:
    """Find the checkpoints at any depth, in order of name, with a folder's files before its subfolders'.

    Links are followed. A folder that can be reached in several ways is read once, under its real name if
    that lies within `top`.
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
            elif entry.name.lower().endswith(SUFFIXES):
                checkpoints.append(path)
            elif entry.is_symlink() and not os.path.exists(path):
                skipped["links that lead nowhere"].append(path)
            else:
                skipped[OTHER_FILES].append(path)
    checkpoints.sort(key=lambda path: (path.parent.parts, path.name))
    return FolderContents(checkpoints, {reason: sorted(paths) for reason, paths in skipped.items()})
