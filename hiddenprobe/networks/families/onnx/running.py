"""Run a graph through onnxruntime, on the CPU. No library of custom operators is ever registered."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import torch

from hiddenprobe.core.errors import InputError, Unreadable, describe_error
from hiddenprobe.networks.families.onnx import files
from hiddenprobe.networks.families.onnx.architecture import GraphInput, GraphValue, OnnxArchitecture
from hiddenprobe.networks.reductions import EPSILON
from hiddenprobe.networks.references import Reference

MAX_KEPT_BYTES = 2**22  # of a model whose session stays open, for the next step of a joint fit


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # onnxruntime's have no base class of their own
        advice = ". Custom operators are never loaded" if "registered function/op" in str(error) else ""
        raise Unreadable(
            "unsupported", f"onnxruntime cannot run it ({describe_error(error)}){advice}"
        ) from None


def open_session(model: onnx.ModelProto, observed: Iterable[str]) -> Any:
    """Return a session that can also give these inner tensors. It adds them to the model's outputs."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or else it reports each session to Microsoft
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    outputs = {value.name for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in observed if name not in outputs)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def feeds_of(inputs: Sequence[GraphInput], batch_size: int, probes: np.ndarray) -> dict[str, np.ndarray]:
    """Return the graph's inputs for up to a batch of probes, which are repeated to fill it."""
    flat, feeds = np.resize(probes, (max(1, batch_size), probes[0].size)), {}
    for name, dtype, shape, role, _ in inputs:
        if role == "probe":
            values, flat = np.split(flat, [math.prod(shape)], 1)
        else:
            row = np.arange(shape[-1] if shape else 1) if role == "positions" else int(role == "ones")
            values = np.broadcast_to(row, (len(flat), *(shape or (1,))))
        feeds[name] = values.reshape((batch_size, *shape) if batch_size else shape).astype(dtype)
    return feeds


def by_probe(value: Any, batch_size: int) -> np.ndarray | None:
    """Return a tensor with a first axis that counts probes, or None if it has no numbers for each."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):  # scikit-learn's probabilities
        value = np.array([list(row.values()) for row in value])
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub" or not value.size:
        return None
    if batch_size and value.shape[:1] == (batch_size,):
        return value.reshape(batch_size, *(value.shape[1:] or (1,)))
    return value.reshape(1, *(value.shape or (1,))) if batch_size <= 1 else None


def respond(
    architecture: OnnxArchitecture, reference: Reference, probes: np.ndarray, layers: Sequence[GraphValue]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, C) outputs, and (U, N, 2): the mean and standard deviation of these layers' channels."""
    files.check_unchanged(reference)
    observed, batch_size = (*architecture.results, *layers), architecture.batch_size
    names, step = tuple(dict.fromkeys(value.name for value in observed)), max(1, batch_size)
    outputs, hidden = [], []
    with refusing():
        is_small = 4 * architecture.size <= MAX_KEPT_BYTES
        session = (_session_of if is_small else _session_of.__wrapped__)(reference, names)
        for start in range(0, len(probes), step):
            feeds = feeds_of(architecture.inputs, batch_size, probes[start : start + step])
            values = dict(zip(names, session.run(names, feeds), strict=True))
            moments = [_moments(by_probe(values[each.name], batch_size), each) for each in observed]
            outputs.append(np.concatenate(moments[: len(architecture.results)], 1)[..., 0])
            hidden.append(
                np.concatenate([np.empty((step, 0, 2), np.float32), *moments[len(architecture.results) :]], 1)
            )
    return np.concatenate(outputs)[: len(probes)], np.concatenate(hidden)[: len(probes)].swapaxes(0, 1)


@lru_cache(maxsize=64)
def _session_of(reference: Reference, names: tuple[str, ...]) -> Any:
    return open_session(files.model_of(reference), names)


@np.errstate(all="ignore")
def _moments(values: np.ndarray | None, observed: GraphValue) -> np.ndarray:
    """Return (probes, channels, 2)."""
    axis = observed.channel_axis
    if values is None or (values[0].size if axis is None else values[0].shape[axis]) != observed.size:
        raise Unreadable("unsupported", f"the size of '{observed.name:.60}' changes from probe to probe")
    channels = values if axis is None else np.moveaxis(values, axis + 1, 1)
    channels = channels.reshape(len(values), observed.size, -1).astype(np.float32, copy=False)
    return np.stack([channels.mean(2), np.sqrt(channels.var(2) + np.float32(EPSILON))], 2)
