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

from hiddenprobe import user_code
from hiddenprobe.errors import InputError, unknown
from hiddenprobe.networks.architectures import Module, Shape, Tap

Factory = Callable[..., nn.Module]
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
# Attention applies its linear layers without calling them, so it stands in for them.
TAPPED = (nn.Linear, nn.MultiheadAttention, *CONVOLUTIONS)
ALONG_A_LINE = (nn.BatchNorm1d, nn.InstanceNorm1d, nn.GroupNorm, nn.Conv1d, nn.ConvTranspose1d)
COUNTER = "num_batches_tracked"  # no part of the function, and it would tell how long a network trained

_given: dict[str, Factory] = {}
_numbers = count(1)


def name_of(factory: Factory | str) -> str:
    """A name that stands for `factory` in this process. A function that is given needs no import."""
    if isinstance(factory, str):
        return factory
    name = f"<{getattr(factory, '__qualname__', 'factory')} {next(_numbers)}>"
    _given[name] = factory
    return name


def forget(name: str) -> None:
    _given.pop(name, None)
    template.cache_clear()


@lru_cache(maxsize=16)
def template(factory: str, arguments: str, device: torch.device, dtype: torch.dtype) -> nn.Module:
    make = _given.get(factory) or user_code.load(factory, "factory")
    try:
        with torch.random.fork_rng([]):  # or a fit would depend on whether this was already made
            made = make(**json.loads(arguments))
    except Exception as error:
        raise InputError(f"factory: calling {factory} failed ({user_code.described(error)}).") from error
    if not isinstance(made, nn.Module):
        raise InputError(f"factory: {factory} gave a {type(made).__name__}, not a torch.nn.Module.")
    return copy.deepcopy(getattr(made, "_orig_mod", made)).to(device, dtype).eval().requires_grad_(False)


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
def listening(
    model: nn.Module, layers: Sequence[str], hear: Callable[[str, int, Tensor], None]
) -> Iterator[None]:
    """Tell `hear` each output of these layers, with the number of that layer's calls before it."""
    calls: Counter[str] = Counter()

    def hook(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        hear(name, calls[name], first_tensor(output))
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
def describe(factory: str, arguments: str, input_shape: Shape, layers: tuple[str, ...] | None) -> Module:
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
                Tap(layer=name, call=call, width=shape[channels], probe_axis=grown[0], channel_axis=channels)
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
    return Module(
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
    inputs = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    try:
        with listening(model, names, lambda name, call, output: heard.update({(name, call): output.shape})):
            return first_tensor(model(inputs)).shape, heard
    except Exception as error:
        raise InputError(
            f"input_shape: {factory} fails on float inputs of shape {list(shape[1:])} "
            f"({user_code.described(error)})."
        ) from error


def _channel_axis(layer: nn.Module, axes: int) -> int:
    """Maps have their channels second, and tokens and vectors last."""
    if isinstance(layer, nn.Linear | nn.LayerNorm) or axes < 3:
        return axes - 1
    return 1 if axes > 3 or any(isinstance(each, ALONG_A_LINE) for each in layer.modules()) else 2
