"""Open an ONNX file once, and try it, to record its architecture."""

import math
import threading
from typing import Any

import numpy as np

from hiddenprobe.core.errors import NotFinite, TooLarge, Unreadable
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.onnx import files, graphs, running
from hiddenprobe.networks.families.onnx.architecture import (
    GraphInput,
    GraphValue,
    OnnxArchitecture,
    OnnxConfig,
)
from hiddenprobe.networks.families.onnx.probes import draw_probes
from hiddenprobe.networks.family import OpenedFolder
from hiddenprobe.networks.references import Reference, digest_of
from hiddenprobe.networks.state_dicts import quoted

MAX_INPUT_NUMBERS = 2**24  # of one run
MAX_OUTPUT_NUMBERS = 2**16  # of one output, past which each channel's mean is kept
MAX_TRIAL_SECONDS = 60  # since a graph may loop for ever


def describe(place: str, config: OnnxConfig) -> OpenedFolder:
    """Return the architecture and the reference of an ONNX file, or raise Unreadable."""
    model, external = files.read_model(place)
    with running.refusing():
        weights = files.weights_of(model)
        if any(np.isnan(tensor).any() for tensor in weights.values()):  # a mask may well be infinite
            raise NotFinite("some of its weights are NaN")
        state = tuple((name, tensor.shape) for name, tensor in weights.items())
        inputs, batch_size, warnings = _inputs(model, config.input_shape)
        output_names = [value.name for value in model.graph.output]
        is_channels_first = graphs.hidden_layers(model, inputs)
        names = [*output_names, *is_channels_first]
        samples = _steady_values(running.open_session(model, names), names, inputs, batch_size, config)

    # A classifier may also output its most probable label, which adds nothing.
    usable = [name for name in output_names if name in samples]
    kept = [name for name in usable if samples[name].dtype.kind == "f"] or usable
    if not kept:
        raise Unreadable("unsupported", "none of its outputs is a fixed number of numbers")
    if left_out := [name[:60] for name in output_names if name not in kept]:
        warnings.append(f"the outputs {quoted(left_out)} are left out, since they are labels or vary in size")
    results = [_result(name, samples[name]) for name in kept]
    if averaged := [result.name[:60] for result in results if result.channel_axis is not None]:
        warnings.append(f"the outputs {quoted(averaged)} are so large that each channel's mean is kept")
    layers = [
        _channels(name, samples[name], first) for name, first in is_channels_first.items() if name in samples
    ]
    architecture = OnnxArchitecture(
        input_shape=_probe_shape(inputs),
        outputs=sum(result.size for result in results),
        inputs=tuple(inputs),
        batch_size=batch_size,
        results=tuple(results),
        layers=tuple(layers or results),  # a single layer, or trees, have only their outputs to show
        state=state,
    )
    digest = digest_of(files.files_of(place, external))
    reference = Reference(path=place, digest=digest, settings={"external": external})
    return OpenedFolder(architecture, reference, tuple(warnings))


def _inputs(model: Any, wanted: Shape | None) -> tuple[list[GraphInput], int, list[str]]:
    """Return the inputs with their shapes, the batch's size, and any warnings."""
    declared = graphs.declared_inputs(model)
    leading = {sizes[0] or 1 if len(sizes) > 1 or sizes == [None] else 0 for _, sizes in declared}
    batch_size = leading.pop() if len(leading) == 1 else 0
    of_outputs = {
        axis.dim_value for value in model.graph.output for axis in value.type.tensor_type.shape.dim[:1]
    }
    if batch_size > 1 and not of_outputs <= {batch_size, 0}:  # then it is an axis such as the colours'
        batch_size = 0
    inputs, has_open_axes = [], False
    for each, sizes in declared:
        if not sizes and wanted and len(declared) == 1:  # it states no axes at all
            sizes, batch_size = [1, *wanted], 1
        own = sizes[1:] if batch_size else [sizes[0] or 1, *sizes[1:]] if len(sizes) > 1 else sizes
        has_open_axes |= None in own
        inputs.append(each._replace(shape=graphs.closed_shape(own, wanted)))
    if max(1, batch_size) * sum(math.prod(each.shape) for each in inputs) > MAX_INPUT_NUMBERS:
        raise TooLarge(f"its inputs are past the limit of {MAX_INPUT_NUMBERS:,} numbers")
    shape = next(each.shape for each in inputs if each.role == "probe")
    if wanted and wanted not in (shape, _probe_shape(inputs)):
        raise Unreadable("wrong input", f"it takes {list(shape)}, but 'input_shape' is {list(wanted)}")
    clause = (
        f"graphs that leave their input's size open, and are run at {list(shape)} "
        "unless you set 'input_shape'"
    )
    return inputs, batch_size, [clause] if has_open_axes and not wanted else []


def _probe_shape(inputs: list[GraphInput]) -> Shape:
    shapes = [each.shape for each in inputs if each.role == "probe"]
    return shapes[0] if len(shapes) == 1 and shapes[0] else (sum(map(math.prod, shapes)),)


def _steady_values(
    session: Any, names: list[str], inputs: list[GraphInput], batch_size: int, config: OnnxConfig
) -> dict[str, np.ndarray]:
    """Return one probe's part of each tensor that has the same shape for three probes."""
    import onnxruntime

    options, trials = onnxruntime.RunOptions(), []
    probes = draw_probes(inputs, 3, np.random.default_rng(0), config.input_range or (-1, 1))
    timer = threading.Timer(MAX_TRIAL_SECONDS, setattr, (options, "terminate", True))
    timer.start()
    try:
        for probe in (0 * probes[0], *probes[1:]):
            values = session.run(names, running.feeds_of(inputs, batch_size, probe[None]), options)
            trials.append([running.by_probe(value, batch_size) for value in values])
    finally:
        timer.cancel()
        if options.terminate:
            raise TooLarge(f"it is past the limit of {MAX_TRIAL_SECONDS} seconds for three inputs")
    return {
        name: values[0][0]
        for name, *values in zip(names, *trials, strict=True)
        if all(value is not None and value.shape == values[0].shape for value in values)
    }


def _result(name: str, sample: np.ndarray) -> GraphValue:
    if sample.size <= MAX_OUTPUT_NUMBERS or sample.ndim == 1:
        return GraphValue(name, sample.size, None)
    return _channels(name, sample, is_channels_first=sample.ndim > 2)


def _channels(name: str, sample: np.ndarray, is_channels_first: bool) -> GraphValue:
    axis = 0 if is_channels_first else sample.ndim - 1
    return GraphValue(name, sample.shape[axis], axis)
