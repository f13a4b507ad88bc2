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
from hiddenprobe.core.errors import InputError, RunError, described, is_out_of_memory, unknown
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.module.architecture import HookPoint, ModuleArchitecture

Factory = Callable[..., nn.Module]
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
# Attention applies its linear layers without calling them, so it stands in for them.
TAPPED = (nn.Linear, nn.MultiheadAttention, *CONVOLUTIONS)
ALONG_A_LINE = (nn.BatchNorm1d, nn.InstanceNorm1d, nn.GroupNorm, nn.Conv1d, nn.ConvTranspose1d)
COUNTER = "num_batches_tracked"  # no part of the function, and it would tell how long a network trained

_given: dict[str, Factory] = {}
_numbers = count(1)


def name_of(factory: Factory | str, title: str = "") -> str:
    """A name that stands for `factory` in this process. A function that is given needs no import."""
    if isinstance(factory, str):
        return factory
    if not callable(factory):
        raise InputError(f"factory: expected a function, a class or 'module:name', not {factory!r:.60}.")
    name = f"<{title or getattr(factory, '__qualname__', 'factory')} {next(_numbers)}>"
    _given[name] = factory
    return name


def forget(name: str) -> None:
    _given.pop(name, None)
    template.cache_clear()


@lru_cache(maxsize=16)
def template(factory: str, arguments: str, device: torch.device, dtype: torch.dtype) -> nn.Module:
    with torch.random.fork_rng([]):  # or a fit would depend on whether this was already made
        return instantiate(factory, arguments).to(device, dtype)


def instantiate(factory: str, arguments: str) -> nn.Module:
    """A frozen model in evaluation mode. It is a copy, since a factory may give one that the user holds."""
    make = _given.get(factory) or user_code.load(factory, "factory")
    # The instance outlives this call, so it must not depend on the mode that the caller is in.
    with torch.inference_mode(False):
        try:
            made = make(**json.loads(arguments))
        except Exception as error:
            raise InputError(f"factory: calling {factory} failed ({described(error)}).") from error
        if not isinstance(made, nn.Module):
            raise InputError(f"factory: {factory} gave a {type(made).__name__}, not a torch.nn.Module.")
        try:
            model = copy.deepcopy(getattr(made, "_orig_mod", made)).cpu()
            model.eval()
            return model.requires_grad_(False)
        except Exception as error:
            raise InputError(
                f"factory: the model from {factory} cannot be copied ({described(error)})."
            ) from error


def run_model(forward: Callable[[Tensor], Any], factory: str, inputs: Tensor) -> Tensor:
    """The result of a user's model, which may raise anything."""
    try:
        return first_tensor(forward(inputs))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise RunError(
            f"factory: {factory} fails on {len(inputs)} probes of shape {list(inputs.shape[1:])} "
            f"({described(error)})."
        ) from error


def first_tensor(output: Any) -> Tensor:
    """A tensor, the `logits` of a mapping, or else the first of several results."""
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
    """Tell `on_output` each output of these layers, with the number of that layer's calls before it."""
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


def on_cpu(factory: str, arguments: str) -> nn.Module:
    return template(factory, arguments, torch.device("cpu"), torch.float32)


@lru_cache(maxsize=256)
def describe(
    factory: str, arguments: str, input_shape: Shape, layers: tuple[str, ...] | None
) -> ModuleArchitecture:
    """Run the model on two batch sizes, to learn its layers' widths and which axis counts probes."""
    model = on_cpu(factory, arguments)
    known = dict(model.named_modules())
    for name in layers or ():
        if name not in known:
            raise InputError(f"layers: {unknown('layer', name, list(filter(None, known)))}")
    names = layers or [name for name, layer in known.items() if isinstance(layer, TAPPED)]
    (output, few), (_, more) = (_shapes(model, factory, names, (size, *input_shape)) for size in (2, 3))
    if output[:1] != (2,):
        raise InputError(f"{factory} must give one result for each input, but gives {list(output)} for two.")

    taps = []
    for (name, call), shape in few.items():
        grown = [
            axis
            for axis, pair in enumerate(zip(shape, more.get((name, call), shape), strict=True))
            if pair[0] != pair[1]
        ]
        channels = _channel_axis(known[name], len(shape))
        if len(grown) == 1 and grown != [channels]:  # what is the same for all inputs is no response
            taps.append(
                HookPoint(
                    layer=name, call=call, width=shape[channels], probe_axis=grown[0], channel_axis=channels
                )
            )
    if silent := set(layers or ()) - {tap.layer for tap in taps}:
        raise InputError(f"layers: '{min(silent)}' gives no channels for each input when {factory} runs.")
    if not taps:
        raise InputError(
            f"{factory} calls no linear or convolutional layer. Name the ones to observe in 'layers'."
        )
    state = [
        (name, tuple(each.shape))
        for name, each in model.state_dict().items()
        if isinstance(each, Tensor) and each.numel() and not name.endswith(COUNTER)
    ]
    if not output.numel():
        raise InputError(f"{factory} gives an empty result.")
    return ModuleArchitecture(
        input_shape=input_shape,
        outputs=output.numel() // 2,
        factory=factory,
        arguments=arguments,
        state=tuple(state),
        taps=tuple(taps),
    )


def _shapes(
    model: nn.Module, factory: str, names: Sequence[str], shape: Shape
) -> tuple[torch.Size, dict[tuple[str, int], torch.Size]]:
    heard: dict[tuple[str, int], torch.Size] = {}
    try:
        inputs = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        with forward_hooks(
            model, names, lambda name, call, output: heard.update({(name, call): output.shape})
        ):
            return first_tensor(model(inputs)).shape, heard
    except Exception as error:
        raise InputError(
            f"input_shape: {factory} fails on float inputs of shape {list(shape[1:])} ({described(error)})."
        ) from error


def _channel_axis(layer: nn.Module, axes: int) -> int:
    """Maps have their channels second, and tokens and vectors last."""
    if isinstance(layer, nn.Linear | nn.LayerNorm) or axes < 3:
        return axes - 1
    return 1 if axes > 3 or any(isinstance(each, ALONG_A_LINE) for each in layer.modules()) else 2
