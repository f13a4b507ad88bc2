"""A source's tensors one at a time, for work that needs no architecture and must fit any size of model."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiddenprobe.core import buckets
from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import local_checkpoint
from hiddenprobe.io.folders.search import SUFFIXES
from hiddenprobe.io.formats.streaming import open_streamed
from hiddenprobe.io.formats.zoo_table import ZooRow, ZooRows
from hiddenprobe.io.references import parse_reference
from hiddenprobe.io.sources import Source
from hiddenprobe.io.state_dicts.arrays import LazyTensor
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.io.state_dicts.saved_objects import LazyTensors, SavedObject
from hiddenprobe.io.state_dicts.selection import TensorSelection, choose, read_tensor
from hiddenprobe.networks import model_folders
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import get_family, parse_architecture
from hiddenprobe.networks.shard_index import indexes_in


class OpenWeights(NamedTuple):
    tensors: LazyTensors
    warnings: list[str]
    model_folder: Path | None = None  # of a Hugging Face model

    def read(self) -> Iterator[tuple[str, np.ndarray]]:
        return ((name, read_tensor(name, tensor)) for name, tensor in self.tensors.items())


def open_weights(source: Source, config: ArchitectureConfig) -> OpenWeights:
    """Find the source's tensors, or raise InputError. Of the config, only the keys that choose them count."""
    location = source.location
    assert not isinstance(location, ZooRows)
    keys = {key: source.settings.get(key, getattr(config, key)) for key in ("state_key", "prefix", "ignore")}
    selection = TensorSelection(**keys)
    if isinstance(location, ZooRow):
        return _of_row(source.name, location)
    if isinstance(location, SavedObject):
        return _chosen(location, selection)
    if _is_model(location):
        return _of_model(str(location))
    return _of_file(location, selection)


def _chosen(saved: SavedObject, selection: TensorSelection) -> OpenWeights:
    warnings: list[str] = []
    return OpenWeights(choose(saved, selection, warnings), warnings)


def _lazy(arrays: dict[str, np.ndarray]) -> LazyTensors:
    return {name: LazyTensor(array.ndim, array.view) for name, array in arrays.items()}


def _of_file(location: Path | Location, selection: TensorSelection) -> OpenWeights:
    try:
        opened = open_streamed(local_checkpoint(location))
    except Unreadable:
        if not location.name.lower().endswith((".onnx", ".onnx.gz")):
            raise
        # It may be a graph that is no chain of layers.
        from hiddenprobe.networks.families.onnx.files import read_model, weights_of

        return OpenWeights(_lazy(weights_of(read_model(str(location))[0])), [])
    if isinstance(opened, CheckpointContents):
        return OpenWeights(_lazy(opened.state_dict), [])
    return _chosen(opened, selection)


def _is_model(location: Path | Location) -> bool:
    """Return whether it is a Hugging Face model: a folder, a prefix in a bucket, or a name on the Hub."""
    if isinstance(location, Location):
        return not buckets.stamp_of(location)
    if os.path.exists(location):
        return model_folders.is_model_folder(location) and bool(
            model_folders.weight_files(location) or not indexes_in(location)
        )
    is_hub_name = get_family("huggingface").can_download(str(location))
    return is_hub_name and len(location.parts) > 1 and location.suffix.lower() not in SUFFIXES


def _of_model(name: str) -> OpenWeights:
    from hiddenprobe.networks.families.huggingface.hub import locate

    folder = locate(name)[0]
    transformer = model_folders.transformer_of(folder)
    files = [*model_folders.model_weights(transformer)[:1], *model_folders.adapter_weights(transformer)]
    if not files:
        raise Unreadable("unreadable", "it has no file of weights")
    tensors = LazyTensors()
    for file in files:
        tensors |= _of_file(file, TensorSelection()).tensors
    for file in model_folders.sentence_files(folder):
        if file.name in model_folders.MODEL_WEIGHTS:
            of_module = _of_file(file, TensorSelection()).tensors
            tensors |= {f"{file.parent.name}.{name}": tensor for name, tensor in of_module.items()}
    return OpenWeights(tensors, [], folder)


def _of_row(name: str, row: ZooRow) -> OpenWeights:
    if isinstance(row.reference, str):
        reference = parse_reference(row.reference)
        place = Location.of(reference.path) if buckets.is_in_bucket(reference.path) else Path(reference.path)
        return open_weights(Source(name, place, reference.settings), ArchitectureConfig(family="mlp"))
    try:
        shapes = parse_architecture(row.architecture).tensors()
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        parts = np.split(np.asarray(row.weights, np.float32), ends[:-1])
        arrays = {key: part.reshape(shapes[key]) for key, part in zip(shapes, parts, strict=True)}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a row of a zoo table ({error}).") from None
    return OpenWeights(_lazy(arrays), [])
