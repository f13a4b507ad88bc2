"""Open a checkpoint of any size, so that its tensors can be read one at a time.

That works for safetensors, for the zip files of `torch.save`, and for shards of either. Other formats are
read whole, within the usual limit.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import safetensors

from hiddenprobe.core.errors import Corrupt, Unreadable, WrongTensors, describe_error
from hiddenprobe.io.formats.detection import kind_of, read_head
from hiddenprobe.io.formats.opening import MAX_MEMBER_MB, open_checkpoint, shard_tensors
from hiddenprobe.io.formats.pickled_objects import PickledObject
from hiddenprobe.io.formats.torch_files import TorchCheckpoint
from hiddenprobe.io.state_dicts.arrays import LazyTensor
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.io.state_dicts.saved_objects import LazyTensors, SavedObject
from hiddenprobe.networks.shard_index import indexes_in, is_index, read_index

WHOLE_BYTES = 2**24  # a smaller file is quicker to read at once
LIMIT = MAX_MEMBER_MB * 2**20
MAX_GROWTH = 8  # of a file's bytes, as its tensors become float32 and tied ones are repeated


def open_streamed(path: Path) -> SavedObject | CheckpointContents:
    if os.path.isdir(path) and len(indexes := indexes_in(path)) == 1:
        path = indexes[0]
    if is_index(path):
        tensors = LazyTensors()
        for shard, names in read_index(path).items():
            of_shard = shard_tensors(open_streamed(shard), names)
            tensors |= {name: of_shard[name] for name in names}
        return SavedObject(tensors)
    if os.path.isfile(path) and (size := os.path.getsize(path)) > WHOLE_BYTES:
        head = read_head(path)
        kind = kind_of(path, head)
        if kind == "safetensors":
            return SavedObject(_open_safetensors(path))
        if kind == "zip" and b"/data.pkl" in head:
            return PickledObject(TorchCheckpoint(path, max(LIMIT, MAX_GROWTH * size)))
    return open_checkpoint(path, LIMIT)


def _open_safetensors(path: Path) -> LazyTensors:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            axes = {name: len(file.get_slice(name).get_shape()) for name in sorted(file.keys())}
    except (safetensors.SafetensorError, OSError) as error:
        raise Corrupt(f"not a whole safetensors file ({str(error)[:120]})") from None
    return {name: LazyTensor(count, partial(_read_safetensor, path, name)) for name, count in axes.items()}


def _read_safetensor(path: Path, name: str) -> np.ndarray:
    """The file is opened for each tensor, since what has been read of it stays in memory while it is open."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensor = file.get_tensor(name)
            return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    except OSError as error:
        raise Unreadable("unreadable", describe_error(error)) from None
    except (safetensors.SafetensorError, RuntimeError, TypeError) as error:
        raise WrongTensors(describe_error(error)) from None
