"""One instance of a user's own class, through which every checkpoint of that architecture runs."""

import copy
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, RunError, describe_error, is_out_of_memory, unknown
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.module.architecture import HookPoint, ModuleArchitecture

Factory = Callable[..., nn.Module]
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
# Attention applies its linear layers without calling them, so it stands in for them.
DEFAULT_HOOKED_LAYERS = (nn.Linear, nn.MultiheadAttention, *CONVOLUTIONS)
CHANNELS_FIRST_1D = (nn.BatchNorm1d, nn.InstanceNorm1d, nn.GroupNorm, nn.Conv1d, nn.ConvTranspose1d)
# Left out: it is no part of the function, and would tell how long a network trained.
BATCH_COUNTER = "num_batches_tracked"

_registered_factories: dict[str, Factory] = {}
_factory_numbers = count(1)


def name_of(factory: Factory | str, title: str = "") -> str:
    """Return a name for `factory`. A callable is registered under one that works only in this process."""
    if isinstance(factory, str):
        return factory
    if not callable(factory):
        raise InputError(f"factory: expected a function, a class or 'module:name', not {factory!r:.60}.")
    name = f"<{title or getattr(factory, '__qualname__', 'factory')} {next(_factory_numbers)}>"
    _registered_factories[name] = factory
    return name


def forget(name: str) -> None:
    """Drop a factory that `name_of` registered, and the cached instances."""
    _registered_factories.pop(name, None)
    shared_instance.cache_clear()


@lru_cache(maxsize=16)
def shared_instance(factory: str, arguments: str, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """Return the cached model through which all checkpoints of this factory run."""
    with torch.random.fork_rng([]):  # or a fit would depend on whether this was already cached
        return instantiate(factory, arguments).to(device, dtype)


def instantiate(factory: str, arguments: str) -> nn.Module:
    """Build a frozen model in evaluation mode. It is a copy, as the user may hold the original."""
    build = _registered_factories.get(factory) or user_code.load(factory, "factory")
    # The instance outlives this call, so it must not depend on the mode that the caller is in.
    with torch.inference_mode(False):
        try:
            original = build(**json.loads(arguments))
        except Exception as error:
            raise InputError(f"factory: calling {factory} failed ({describe_error(error)}).") from error
        if not isinstance(original, nn.Module):
            raise InputError(f"factory: {factory} gave a {type(original).__name__}, not a torch.nn.Module.")
        try:
            model = copy.deepcopy(getattr(original, "_orig_mod", original)).cpu()
            model.eval()
            return model.requires_grad_(False)
        except Exception as error:
            raise InputError(
                f"factory: the model from {factory} cannot be copied ({describe_error(error)})."
            ) from error


def run_model(forward: Callable[[Tensor], Any], factory: str, inputs: Tensor) -> Tensor:
    """Return the output of the user's model. Any error but a lack of memory becomes a RunError."""
    try:
        return first_tensor(forward(inputs))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise RunError(
            f"factory: {factory} fails on {len(inputs)} probes of shape {list(inputs.shape[1:])} "
            f"({describe_error(error)})."
        ) from error


def first_tensor(output: Any) -> Tensor:
    """Return the tensor in a model's result: itself, a mapping's `logits`, or else its first item."""
    while isinstance(output, Mapping | tuple | list) and len(output):
        output = (
            output.get("logits", next(iter(output.values()))) if isinstance(output, Mapping) else output[0]
        )
    if not isinstance(output, Tensor):
        raise TypeError(f"it gives a {type(output).__name__}, not a tensor")
    return output


@contextmanager
def forward_hooks(
    model: nn.Module, layers: Sequence[str], on_output: Callable[[str, int, Tensor], None]
) -> Iterator[None]:
    """Call `on_output(name, call, output)` whenever one of the layers runs. `call` counts from 0."""
    calls: Counter[str] = Counter()

    def hook(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        on_output(name, calls[name], first_tensor(output))
        calls[name] += 1

    with ExitStack() as stack:
        # The fused path of PyTorch's attention skips hooks, and has neither a gradient nor a batched form.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for name in dict.fromkeys(layers):
            stack.enter_context(model.get_submodule(name).register_forward_hook(partial(hook, name)))
        yield


def cpu_instance(factory: str, arguments: str) -> nn.Module:
    return shared_instance(factory, arguments, torch.device("cpu"), torch.float32)


@lru_cache(maxsize=256)
def describe(
    factory: str, arguments: str, input_shape: Shape, layers: tuple[str, ...] | None
) -> ModuleArchitecture:
    """Run the model on two batch sizes, to learn its layers' widths and which axis counts probes."""
    model = cpu_instance(factory, arguments)
    submodules = dict(model.named_modules())
    for name in layers or ():
        if name not in submodules:
            raise InputError(f"layers: {unknown('layer', name, list(filter(None, submodules)))}")
    names = layers or [name for name, layer in submodules.items() if isinstance(layer, DEFAULT_HOOKED_LAYERS)]
    (output_shape, shapes_for_two), (_, shapes_for_three) = (
        _output_shapes(model, factory, names, (size, *input_shape)) for size in (2, 3)
    )
    if output_shape[:1] != (2,):
        raise InputError(
            f"{factory} must give one result for each input, but gives {list(output_shape)} for two."
        )

    hook_points = []
    for (name, call), shape in shapes_for_two.items():
        batch_axes = [
            axis
            for axis, pair in enumerate(zip(shape, shapes_for_three.get((name, call), shape), strict=True))
            if pair[0] != pair[1]
        ]
        channel_axis = _channel_axis(submodules[name], len(shape))
        # An output that does not grow with the batch is the same for all inputs, and so is no response.
        if len(batch_axes) == 1 and batch_axes != [channel_axis]:
            hook_points.append(
                HookPoint(
                    layer=name,
                    call=call,
                    width=shape[channel_axis],
                    probe_axis=batch_axes[0],
                    channel_axis=channel_axis,
                )
            )
    if silent := set(layers or ()) - {point.layer for point in hook_points}:
        raise InputError(f"layers: '{min(silent)}' gives no channels for each input when {factory} runs.")
    if not hook_points:
        raise InputError(
            f"{factory} calls no linear or convolutional layer. Name the ones to observe in 'layers'."
        )
    state = [
        (name, tuple(tensor.shape))
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor) and tensor.numel() and not name.endswith(BATCH_COUNTER)
    ]
    if not output_shape.numel():
        raise InputError(f"{factory} gives an empty result.")
    return ModuleArchitecture(
        input_shape=input_shape,
        outputs=output_shape.numel() // 2,
        factory=factory,
        arguments=arguments,
        state=tuple(state),
        taps=tuple(hook_points),
    )


def _output_shapes(
    model: nn.Module, factory: str, names: Sequence[str], shape: Shape
) -> tuple[torch.Size, dict[tuple[str, int], torch.Size]]:
    """Return the shape of the model's output, and of each (layer, call), on an input of `shape`."""
    shapes: dict[tuple[str, int], torch.Size] = {}
    try:
        inputs = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        with forward_hooks(
            model, names, lambda name, call, output: shapes.update({(name, call): output.shape})
        ):
            return first_tensor(model(inputs)).shape, shapes
    except Exception as error:
        raise InputError(
            f"input_shape: {factory} fails on float inputs of shape {list(shape[1:])} "
            f"({describe_error(error)})."
        ) from error


def _channel_axis(layer: nn.Module, ndim: int) -> int:
    """Return the channel axis of a layer's output: 1 for maps, and the last for tokens and vectors."""
    if isinstance(layer, nn.Linear | nn.LayerNorm) or ndim < 3:
        return ndim - 1
    return (
        1 if ndim > 3 or any(isinstance(submodule, CHANNELS_FIRST_1D) for submodule in layer.modules()) else 2
    )
