"""A state dict from any of the files that people save one in. Formats are told apart by their content."""

import io
import os
import zipfile
from pathlib import Path

from hiddenprobe.core.errors import Corrupt, TooLarge, Unreadable, WrongTensors, listed
from hiddenprobe.core.paths import printable
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS, Archive, ArchiveEntry, check_size
from hiddenprobe.io.formats.array_files import EXPORTED_WEIGHTS, open_exported, open_npz, open_safetensors
from hiddenprobe.io.formats.detection import HEAD_BYTES, kind_of
from hiddenprobe.io.formats.pickled_objects import PickledObject
from hiddenprobe.io.formats.torch_files import TorchCheckpoint
from hiddenprobe.io.state_dicts.arrays import ByteBudget, LazyTensor
from hiddenprobe.io.state_dicts.contents import CheckpointContents, DamagedFile, NoNetwork
from hiddenprobe.io.state_dicts.saved_objects import LazyTensors, SavedObject
from hiddenprobe.io.state_dicts.search import find_state_dict
from hiddenprobe.networks.model_folders import is_model_folder
from hiddenprobe.networks.other_formats import format_at
from hiddenprobe.networks.shard_index import indexes_in, is_index, read_index
from hiddenprobe.networks.state_dicts import StateDict, quoted

MAX_MEMBER_MB = 1024  # the default limit on one checkpoint
# An HDF5 file that Keras wrote spells out at least one of these.
KERAS_WORDS = (b"keras_version", b"model_config", b"layer_names", b"vars\0")


def open_checkpoint(path: Path, limit: int) -> SavedObject | CheckpointContents:
    """Open a file, an index of shards or that index's folder. An ONNX or a Keras file is read at once.

    `limit` bounds the bytes of the files, and those of their tensors as float32.
    """
    if os.path.isdir(path):
        if len(indexes := indexes_in(path)) != 1:
            if not indexes and (other := format_at(path)):
                raise Unreadable("other format", f"it is a folder. What it holds is {other}")
            names = quoted([printable(index.name) for index in indexes])
            detail = (
                f"with several indexes of shards; name one of {names}"
                if indexes
                else "with no index of shards"
            )
            advice = (
                ". It is a Hugging Face model, of the family huggingface" if is_model_folder(path) else ""
            )
            raise Unreadable("unreadable", f"it is a folder {detail}{advice}")
        path = indexes[0]
    return _open_shards(path, limit) if is_index(path) else _open_file(path, limit)


def _open_file(file: Path, limit: int) -> SavedObject | CheckpointContents:
    if file.name.lower().endswith(".onnx.gz"):
        raise Unreadable("other format", "it is a compressed ONNX model, which the family onnx runs")
    data = _read_bytes(file, limit)
    match kind_of(file, data[:HEAD_BYTES]):
        case "safetensors":
            return SavedObject(open_safetensors(data, limit))
        case "zip":
            return _open_zip(file, data, limit)
        case "legacy":
            return PickledObject(TorchCheckpoint(data, limit))
        case "pickle":
            return _open_pickle(data, limit)
        case "hdf5":
            return _read_hdf5(file, data, limit)
        case "onnx":
            from hiddenprobe.io.formats.onnx_keras.onnx_files import read_onnx

            return read_onnx(file, data, limit)


def _read_bytes(file: Path, limit: int) -> bytes:
    try:
        if file.exists() and not file.is_file():  # reading a pipe would never end
            raise Unreadable("unreadable", "it is not a plain file")
        check_size(file.stat().st_size, limit)
        return file.read_bytes()
    except Unreadable:
        raise
    except (OSError, ValueError) as error:
        raise Unreadable("unreadable", getattr(error, "strerror", None) or str(error)) from None


def _open_pickle(data: bytes, limit: int) -> SavedObject:
    if b"joblib.numpy_pickle" in data:  # its arrays interrupt the pickle
        raise NoNetwork("other format", "it is a joblib file, which is not read")
    try:
        return PickledObject(TorchCheckpoint(data, limit))
    except Unreadable as error:
        raise _as_no_network(error) from None


def _read_hdf5(file: Path, data: bytes, limit: int) -> CheckpointContents:
    from hiddenprobe.io.formats.onnx_keras.keras_files import read_keras

    try:
        return read_keras(file, data, limit)
    except Unreadable as error:
        if any(word in data for word in KERAS_WORDS):
            raise
        raise _as_no_network(error) from None


def _as_no_network(error: Unreadable) -> Unreadable:
    """Return the error for a pickle or an HDF5 file, which may never have held a network."""
    if isinstance(error, TooLarge):
        return error
    error_class = DamagedFile if isinstance(error, Corrupt) else NoNetwork
    return error_class(error.reason, error.detail.replace("PyTorch checkpoint", "pickle"))


def _open_zip(file: Path, data: bytes, limit: int) -> SavedObject | CheckpointContents:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (*DAMAGED_FILE_ERRORS, ValueError, OverflowError) as error:
        if b"data.pkl" in data[:HEAD_BYTES]:
            raise Corrupt(f"not a whole PyTorch checkpoint ({str(error)[:120]})") from None
        error_class = Unreadable if b"policy.pth" in data else DamagedFile
        raise error_class("corrupt", f"not a whole zip file ({str(error)[:120]})") from None
    names = archive.namelist()
    if any(name.partition("/")[2] == "data.pkl" for name in names):
        return _open_torch_zip(data, limit)
    if index := next((name for name in names if name.endswith(EXPORTED_WEIGHTS)), None):
        return SavedObject(open_exported(archive, index, limit))
    if all(name.endswith(".npy") for name in names):
        return SavedObject(open_npz(archive, limit))
    if "policy.pth" in names:  # an agent of Stable-Baselines3
        info = archive.getinfo("policy.pth")
        sizes = info.compress_size, info.file_size
        entry = ArchiveEntry(info.filename, info.header_offset, *sizes, info.compress_type, info.CRC)
        if info.header_offset < 0:
            raise Corrupt("a member's header is missing")
        policy = Archive(io.BytesIO(data), sequential=False).read(entry, limit)
        return PickledObject(TorchCheckpoint(policy, limit))
    if "config.json" in names and any(name.startswith("model.weights.") for name in names):
        from hiddenprobe.io.formats.onnx_keras.keras_files import read_keras

        return read_keras(file, data, limit)
    members = listed([f"{name!a:.60}" for name in names], 3)
    raise NoNetwork("other format", f"it is a zip of {members}; if a checkpoint is among them, unpack it")


def _open_torch_zip(data: bytes, limit: int) -> SavedObject:
    saved = PickledObject(TorchCheckpoint(data, limit))
    if saved.checkpoint.scripts and not saved.module_tensors(saved.root):
        raise WrongTensors(
            "it is a TorchScript file without named tensors, such as a frozen module or a traced function"
        )
    return saved


def _open_shards(index: Path, limit: int) -> SavedObject:
    shards = read_index(index)
    if absent := [printable(shard.name) for shard in shards if not os.path.isfile(shard)]:
        raise Unreadable("unreadable", f"of its shards, it lacks {quoted(absent)}")
    check_size(sum(map(os.path.getsize, shards)), limit)
    tensors, budget = LazyTensors(), ByteBudget(limit)
    for shard, names in shards.items():
        try:
            state_dict = _read_shard(shard, names, limit)
        except Unreadable as error:
            raise Unreadable(error.reason, f"its shard '{printable(shard.name)}': {error.detail}") from None
        listed_names = set(names)
        for name, array in state_dict.items():
            budget.spend(array.shape, array.dtype)
            if name in listed_names or name not in tensors:
                tensors[name] = LazyTensor(array.ndim, array.view)
    return SavedObject(tensors)


def _read_shard(shard: Path, names: list[str], limit: int) -> StateDict:
    return {name: tensor.read() for name, tensor in shard_tensors(_open_file(shard, limit), names).items()}


def shard_tensors(saved: SavedObject | CheckpointContents, names: list[str]) -> LazyTensors:
    """Return a shard's tensors, which must include the `names` that its index puts there."""
    tensors = find_state_dict(saved, (), saved.root)[0].tensors if isinstance(saved, SavedObject) else {}
    if absent := [ascii(name)[1:-1] for name in names if name not in tensors]:
        raise WrongTensors(f"it lacks {quoted(absent)}, which the index puts there")
    return tensors
