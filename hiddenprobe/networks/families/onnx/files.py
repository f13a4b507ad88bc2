"""Read an ONNX model whole into memory, so that its runtime has no further file to open."""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, external_data_helper, numpy_helper

from hiddenprobe.core.buckets import local_file
from hiddenprobe.core.errors import Corrupt, TooLarge, Unreadable, describe_error
from hiddenprobe.networks.other_formats import format_at
from hiddenprobe.networks.references import Reference

MAX_BYTES = 2**31 - 2**20  # that a protocol buffer can hold
FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
WEIGHT_TYPES = (*FLOAT_TYPES, TensorProto.INT8, TensorProto.UINT8)


def read_model(place: str) -> tuple[onnx.ModelProto, list[str]]:
    """Return the model with its external data, and the names of the files that this came from."""
    file = local_file(place)
    content = _content_of(file)
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        if content.startswith(b"version https://git-lfs"):
            raise Unreadable("other format", "it is a Git LFS pointer; fetch the file with 'git lfs pull'")
        raise Corrupt("it is no whole ONNX model")
    external = list(filter(external_data_helper.uses_external_data, _tensors_in(model)))
    names = sorted({_location_of(tensor) for tensor in external})
    model_file, *data_files = files_of(place, names)
    for name, data in zip(names, data_files, strict=True):
        if (
            Path(name).is_absolute()
            or not data.resolve().is_relative_to(model_file.parent.resolve())
            or not data.is_file()
        ):
            raise Unreadable(
                "unreadable",
                f"its external data '{name:.100}' is not a plain file inside the model's own folder",
            )
    _check_size(len(content) + sum((file.parent / name).stat().st_size for name in names))
    size = len(content)
    try:
        for tensor in external:
            external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
            _check_size(size := size + len(tensor.raw_data))  # several may name the same bytes
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]
        return onnx.inliner.inline_local_functions(model) if model.functions else model, names
    except TooLarge:
        raise
    except (ValueError, OSError, RuntimeError, onnx.checker.ValidationError) as error:
        raise Corrupt(f"its tensors or functions cannot be read ({describe_error(error)})") from None


def model_of(reference: Reference) -> onnx.ModelProto:
    check_unchanged(reference)
    return read_model(reference.path)[0]


def check_unchanged(reference: Reference) -> None:
    reference.check_unchanged(files_of(reference.path, reference.settings["external"]))


def files_of(place: str, external: list[str]) -> list[Path]:
    return [local_file(place), *(local_file(f"{os.path.dirname(place)}/{name}") for name in external)]


def weights_of(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    """Return the stored tensors in the order of their use, and lists such as the thresholds of trees."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    weights: dict[str, Any] = {}
    for node in model.graph.node:
        weights |= {name: stored[name] for name in node.input if name in stored}
        for attribute in node.attribute:
            name = f"{node.output[0]}.{attribute.name}"
            if attribute.floats:
                weights[name] = numpy_helper.from_array(np.array(attribute.floats, np.float32))
            elif attribute.HasField("t"):
                weights[name] = attribute.t
    arrays = {
        name: numpy_helper.to_array(tensor).astype(np.float32, copy=False)
        for name, tensor in weights.items()
        if tensor.data_type in WEIGHT_TYPES and tensor.dims and all(tensor.dims)
    }
    return arrays or {"none": np.zeros(1, np.float32)}


def _content_of(file: Path) -> bytes:
    if not file.name.lower().endswith((".onnx", ".onnx.gz")) and (other := format_at(file)):
        raise Unreadable("other format", f"it is {other}" if file.is_file() else "it is a folder")
    if not file.is_file():
        raise Unreadable("unreadable", "there is no such file")
    _check_size(file.stat().st_size)
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            chunks, size = [], 0
            while chunk := stream.read(2**24):
                chunks.append(chunk)
                _check_size(size := size + len(chunk))
    except (OSError, EOFError, zlib.error) as error:
        raise Corrupt(f"it cannot be read ({describe_error(error)})") from None
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge("with its external data it is past the limit of 2 GiB")


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    """Yield them at any depth: in subgraphs, functions, attributes and sparse tensors too."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.name not in ("value_info", "input", "output"):
            for item in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(item)


def _location_of(tensor: TensorProto) -> str:
    locations = [entry.value for entry in tensor.external_data if entry.key == "location"]
    return locations[-1] if locations and locations[-1].isprintable() else ""
