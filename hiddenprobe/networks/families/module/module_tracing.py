"""One instance of a user's own class, through which every checkpoint of that architecture runs."""

import copy
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, RunError, describe_error, is_out_of_memory

Factory = Callable[..., nn.Module]
# Left out: it is no part of the function, and would tell how long a network trained.
BATCH_COUNTER = "num_batches_tracked"

_registered_factories: dict[str, Factory] = {}
_factory_numbers = count(1)


class NoTensor(TypeError):
    """A result holds no tensor."""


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
    model = instantiate(factory, arguments).to(device)
    # Unlike `to`, these keep complex numbers.
    return model.double() if dtype == torch.float64 else model.float()


def instantiate(factory: str, arguments: str, seed: int = 0) -> nn.Module:
    """Build a frozen model in evaluation mode. It is a copy, as the user may hold the original.

    It is seeded, so that every process draws the same values for a tensor that no checkpoint holds.
    """
    build = _registered_factories.get(factory) or user_code.load(factory, "factory")
    # The instance outlives this call, so it must not depend on the mode that the caller is in.
    with torch.inference_mode(False), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        try:
            original = build(**json.loads(arguments))
        except Exception as error:
            raise InputError(f"factory: calling {factory} failed ({describe_error(error)}).") from error
        if not isinstance(original, nn.Module):
            raise InputError(f"factory: {factory} gave a {type(original).__name__}, not a torch.nn.Module.")
        if isinstance(original, torch.jit.ScriptModule):
            raise InputError(
                f"factory: {factory} is a TorchScript module, whose layers take no hooks. "
                "Give the model as it was before scripting."
            )
        try:
            model = _copy(getattr(original, "_orig_mod", original)).cpu()
            model.eval()
            for layer in model.modules():
                # cuDNN passes no gradient through one in evaluation mode. Without dropout both modes agree.
                if isinstance(layer, nn.RNNBase) and type(layer).forward.__module__.startswith("torch."):
                    layer.dropout, layer.training = 0.0, True
            return model.requires_grad_(False)
        except Exception as error:
            raise InputError(
                f"factory: the model from {factory} cannot be copied ({describe_error(error)})."
            ) from error


def _copy(model: nn.Module) -> nn.Module:
    """Return a deep copy. The old weight norm and pruning keep computed weights that `deepcopy` refuses."""
    computed = {
        id(value): value.detach().clone()
        for layer in model.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)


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
        raise NoTensor(f"it gives a {type(output).__name__}, not a tensor")
    return output


@contextmanager
def forward_hooks(
    model: nn.Module, layers: Sequence[str], on_output: Callable[[str, int, Tensor], None]
) -> Iterator[None]:
    """Call `on_output(name, call, output)` whenever one of the layers runs. `call` counts from 0."""
    calls: Counter[str] = Counter()

    def hook(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        with suppress(NoTensor):  # such a layer is no response, and is named as one that was not observed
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
