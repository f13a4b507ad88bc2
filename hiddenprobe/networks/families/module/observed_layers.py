"""Choose the layers of a user's model to observe, and find the axes of their outputs."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError, describe_error, unknown
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.module import channel_axes
from hiddenprobe.networks.families.module.architecture import HookPoint, ModuleArchitecture
from hiddenprobe.networks.families.module.channel_axes import CONVOLUTIONS, LayerCall
from hiddenprobe.networks.families.module.module_tracing import (
    BATCH_COUNTER,
    cpu_instance,
    first_tensor,
    forward_hooks,
)

# Attention applies its linear layers without calling them, so it stands in for them.
RULES_1_LAYERS = (nn.Linear, nn.MultiheadAttention, *CONVOLUTIONS)


class Description(NamedTuple):
    architecture: ModuleArchitecture
    unobserved: list[str]  # the chosen layers that did not run, or gave no channels for each input


@lru_cache(maxsize=256)
def describe(
    factory: str,
    arguments: str,
    input_shape: Shape,
    layers: tuple[str, ...] | None,
    rules: Literal[1, 2] = 2,
    vocabulary: int | None = None,
) -> Description:
    """Run the model on two batch sizes, to learn its layers' widths and which axis counts probes."""
    model = cpu_instance(factory, arguments)
    submodules = dict(model.named_modules())
    matches = {pattern: _matching(pattern, submodules) for pattern in layers or ()}
    names = [name for matched in matches.values() for name in matched] or _default_layers(submodules, rules)
    hookable = [name for name in names if not isinstance(submodules[name], torch.jit.ScriptModule)]
    inputs = torch.rand((3, *input_shape), generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    if vocabulary := vocabulary or _vocabulary_if_integer(model, inputs):
        inputs = (inputs * vocabulary).long()
    output, shapes = _run(model, factory, hookable, inputs[:2])
    _, shapes_for_three = _run(model, factory, hookable, inputs)
    if output.shape[:1] != (2,):
        raise InputError(
            f"{factory} must give one result for each input, but gives {list(output.shape)} for two."
        )

    hook_points = []
    for call, shape in shapes.items():
        sizes = zip(shape, shapes_for_three.get(call, shape), strict=True)
        # An output that does not grow with the batch is the same for all inputs, and so is no response.
        batch_axes = [axis for axis, (for_two, for_three) in enumerate(sizes) if for_two != for_three]
        if len(batch_axes) != 1 or not shape.numel():
            continue
        if rules == 1:
            axis = channel_axes.assumed(submodules[call.layer], len(shape))
        else:
            axis = channel_axes.find(model, inputs[:2], call, shape, batch_axes[0])
        if axis != batch_axes[0]:
            hook_points.append(
                HookPoint(**call._asdict(), width=shape[axis], probe_axis=batch_axes[0], channel_axis=axis)
            )
    observed = {point.layer for point in hook_points}
    for pattern, matched in matches.items():
        if observed.isdisjoint(matched):
            raise InputError(f"layers: '{pattern}' gives no channels for each input when {factory} runs.")
    if not hook_points:
        raise InputError(
            f"{factory} calls no layer with a matrix of weights. Name the ones to observe in 'layers'."
        )
    if not output.numel():
        raise InputError(f"{factory} gives an empty result.")
    state = [
        (name, tuple(tensor.shape))
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor) and tensor.numel() and not name.endswith(BATCH_COUNTER)
    ]
    architecture = ModuleArchitecture(
        input_shape=input_shape,
        outputs=output[0].numel() * (2 if output.is_complex() else 1),
        factory=factory,
        arguments=arguments,
        state=tuple(state),
        taps=tuple(hook_points),
        tap_rules=rules,
        vocabulary=vocabulary,
    )
    # A pattern may also match containers, which never run.
    has_weights = set(_default_layers(submodules, 2))
    unobserved = [name for name in dict.fromkeys(names) if name in has_weights - observed]
    return Description(architecture, unobserved)


def _vocabulary_if_integer(model: nn.Module, inputs: Tensor) -> int | None:
    """If the model runs on integers and not on floats, return the rows of the table that they index, or 2."""
    with suppress(Exception), torch.random.fork_rng([]):
        model(inputs[:2].clone())
        return None
    integers, sizes = inputs[:2].round().long(), []

    def note(table: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if arguments and arguments[0].numel() == integers.numel() and arguments[0].sum() == integers.sum():
            sizes.append(len(table.get_parameter("weight")))

    with suppress(Exception), ExitStack() as hooks, torch.random.fork_rng([]):
        for layer in model.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        model(integers.clone())
        return min(sizes, default=2)
    return None


def _matching(pattern: str, submodules: dict[str, nn.Module]) -> list[str]:
    if pattern in submodules:
        return [pattern]
    if matched := [name for name in submodules if name and fnmatchcase(name, pattern)]:
        return matched
    raise InputError(f"layers: {unknown('layer', pattern, list(filter(None, submodules)))}")


def _default_layers(submodules: dict[str, nn.Module], rules: int) -> list[str]:
    """Return the layers that own a matrix or a kernel. Norms, which own only vectors, are left out."""
    if rules == 1:
        return [name for name, layer in submodules.items() if isinstance(layer, RULES_1_LAYERS)]
    # These parts make their parent's weights, and never see its data.
    parts: set[nn.Module] = {
        layer.out_proj for layer in submodules.values() if isinstance(layer, nn.MultiheadAttention)
    }
    parts |= {layer for name, layer in submodules.items() if "parametrizations" in name.split(".")}
    return [
        name
        for name, layer in submodules.items()
        if layer not in parts and (isinstance(layer, RULES_1_LAYERS) or channel_axes.matrices_of(layer))
    ]


def _run(
    model: nn.Module, factory: str, names: Sequence[str], inputs: Tensor
) -> tuple[Tensor, dict[LayerCall, torch.Size]]:
    """Return the model's output, and the output shape of each call of those layers."""
    shapes: dict[LayerCall, torch.Size] = {}
    try:
        with forward_hooks(
            model, names, lambda name, call, output: shapes.update({LayerCall(name, call): output.shape})
        ):
            return first_tensor(model(inputs.clone())), shapes
    except Exception as error:
        raise InputError(
            f"input_shape: {factory} fails on {'float' if inputs.is_floating_point() else 'integer'} inputs "
            f"of shape {list(inputs.shape[1:])} ({describe_error(error)})."
        ) from error
