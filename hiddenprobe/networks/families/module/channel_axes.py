"""Find the axis of a layer's output that counts its channels.

PyTorch's own layers say so by their class. For any other layer, one channel is disturbed, and the axis is the
one along which the change stays in one place.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from hiddenprobe.networks.families.module.module_tracing import first_tensor, forward_hooks

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
CHANNELS_FIRST_1D = (nn.BatchNorm1d, nn.InstanceNorm1d, nn.GroupNorm, nn.Conv1d, nn.ConvTranspose1d)
NORMS_OF_MAPS = (nn.BatchNorm2d, nn.BatchNorm3d, nn.InstanceNorm2d, nn.InstanceNorm3d)
CHANNELS_FIRST = (*CHANNELS_FIRST_1D, *NORMS_OF_MAPS, *CONVOLUTIONS)
CHANNELS_LAST = (nn.Linear, nn.Bilinear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase, nn.Embedding)
NORMS = (nn.LayerNorm, nn.RMSNorm)  # their weights may have several axes, and still mix no channels
# These hold parameters for their parent, and are never called on its data.
HOLDERS = (nn.ParameterList, nn.ParameterDict, parametrize.ParametrizationList)
MIN_CONCENTRATION = 0.3  # where an even spread is 0, and a change in one place alone is 1


class LayerCall(NamedTuple):
    layer: str
    call: int  # how often the layer has already run in this forward pass


def matrices_of(layer: nn.Module) -> list[Tensor]:
    """Return the layer's own parameters that have two axes or more."""
    if isinstance(layer, HOLDERS + NORMS):
        return []
    parameters = list(layer.parameters(recurse=False))
    for name, child in layer.named_children():
        if isinstance(child, HOLDERS) or name == "parametrizations":
            parameters += child.parameters()
    # Scales and shifts are often shaped to broadcast, as in (1, channels, 1, 1).
    return [parameter for parameter in parameters if _is_matrix(parameter, layer)]


def _is_matrix(parameter: Tensor, layer: nn.Module) -> bool:
    long_axes = sum(side > 1 for side in parameter.shape)
    return long_axes > 1 or parameter.ndim == 2 or (parameter.ndim > 2 and isinstance(layer, CONVOLUTIONS))


def assumed(layer: nn.Module, ndim: int) -> int:
    """Return the usual channel axis: 1 for maps, and the last for tokens and vectors."""
    if isinstance(layer, nn.Linear | nn.LayerNorm) or ndim < 3:
        return ndim - 1
    is_map = ndim > 3 or any(isinstance(submodule, CHANNELS_FIRST_1D) for submodule in layer.modules())
    return 1 if is_map else 2


def find(model: nn.Module, inputs: Tensor, call: LayerCall, shape: torch.Size, probe_axis: int) -> int:
    """Return the channel axis of that call's output, which has `shape` on `inputs`."""
    layer = model.get_submodule(call.layer)
    known = _by_class(layer, len(shape))
    if known is not None:
        return known
    axes = [axis for axis in range(len(shape)) if axis != probe_axis]
    if len(axes) < 2:
        return axes[0] if axes else probe_axis
    output, sources = _output_and_sources(model, inputs, call)
    disturbances = [partial(_nudge_weight, matrices_of(layer))] if matrices_of(layer) else []
    for disturb in [*disturbances, *(partial(_nudge_channel, source) for source in sources[::-1][:3])]:
        with ExitStack() as undo:
            disturb(undo)
            change = (_output_and_sources(model, inputs, call)[0] - output).abs().double().square()
        if change.isfinite().all() and change.any():
            # On a tie the last axis wins, as for a table of positions by channels.
            concentration, axis = max((_concentration(change, axis), axis) for axis in axes)
            if concentration >= MIN_CONCENTRATION:
                return axis
    return assumed(layer, len(shape))


def _by_class(layer: nn.Module, ndim: int) -> int | None:
    """Return the channel axis of one of PyTorch's layers. A subclass with its own `forward` may move it."""
    for classes, axis in ((CHANNELS_LAST, ndim - 1), (CHANNELS_FIRST, min(1, ndim - 1))):
        if isinstance(layer, classes) and type(layer).forward.__module__.startswith("torch."):
            return axis
    return None


def _output_and_sources(model: nn.Module, inputs: Tensor, call: LayerCall) -> tuple[Tensor, list[nn.Module]]:
    """Return the call's output, and the layers with weights that ended before it did."""
    submodules, outputs, sources = dict(model.named_modules()), [], []
    names = [
        name
        for name, layer in submodules.items()
        if (_by_class(layer, 3) is not None or matrices_of(layer))
        and not isinstance(layer, torch.jit.ScriptModule)
    ]

    def note(name: str, number: int, output: Tensor) -> None:
        if (name, number) == call:
            outputs.append(output.clone())
        elif not outputs and name != call.layer:
            sources.append(submodules[name])

    with torch.random.fork_rng([]), forward_hooks(model, [*names, call.layer], note):
        torch.default_generator.manual_seed(0)  # so that only the disturbance differs between runs
        model(inputs.clone())
    return outputs[0], sources


def _nudge_weight(matrices: list[Tensor], undo: ExitStack) -> None:
    """Change one entry of the last matrix, which feeds one channel."""
    matrix = matrices[-1]
    undo.callback(matrix.copy_, matrix.clone())
    matrix[(0,) * matrix.ndim] += 1 + matrix.abs().max()


def _nudge_channel(source: nn.Module, undo: ExitStack) -> None:
    """Raise the first channel of an earlier layer, far enough to pass a ReLU."""
    if _by_class(source, 3) is None:
        _nudge_weight(matrices_of(source), undo)
        return

    def raise_channel(layer: nn.Module, arguments: Any, result: Any) -> None:
        output = first_tensor(result)
        output.select(_by_class(layer, output.ndim) or 0, 0).add_(1 + 4 * output.abs().max())

    undo.enter_context(source.register_forward_hook(raise_channel))


def _concentration(change: Tensor, axis: int) -> float:
    """Return how much of the change lies at one index of the axis. One of length 1 wins only by default."""
    size = change.shape[axis]
    if size == 1:
        return MIN_CONCENTRATION
    by_index = change.movedim(axis, 0).flatten(1).sum(1)
    return round(float((by_index.max() / by_index.sum() - 1 / size) / (1 - 1 / size)), 6)
