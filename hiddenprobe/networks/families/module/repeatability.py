"""Check that a user's model is a function of its state dict and its input alone."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.families.module.forward import run_instance
from hiddenprobe.networks.families.module.module_tracing import instantiate
from hiddenprobe.networks.state_dicts import quoted


@torch.no_grad()
def repeatability_warnings(
    architecture: ModuleArchitecture, tensors: Sequence[Tensor], probes: Tensor
) -> list[str]:
    """Return why two runs of one network disagree, or else why two fresh instances with its state do."""
    factory = architecture.factory
    first, second = (instantiate(factory, architecture.arguments, seed).float() for seed in (0, 1))

    def responses(model: nn.Module) -> Tensor:
        output, hidden = run_instance(
            architecture, model, architecture.taps, probes, *map(torch.clone, tensors)
        )
        return torch.cat([output.flatten(), hidden.flatten()])

    with torch.random.fork_rng([]):
        expected = responses(first)
        if not _agree(expected, responses(first)):
            with _RandomDraws(first) as draws:
                responses(first)
            places = ", ".join(list(draws.places)[:4])
            cause = places or "a state that it keeps, or random numbers from outside PyTorch"
            return [
                f"{factory} gives other responses each time that it runs, so its scores will vary. "
                f"The cause is {cause}. Make it repeatable in evaluation mode, as by giving "
                "functional.dropout training=self.training."
            ]
        if not _agree(expected, responses(second)):
            others = dict(_unsaved_tensors(second))
            names = [name for name, tensor in _unsaved_tensors(first) if not _agree(tensor, others.get(name))]
            return [
                f"{factory} draws {quoted(names) or 'something'} at random, and its state dict does not "
                "hold that. So a checkpoint does not run as it did when it was saved. Make it a persistent "
                "buffer, or seed it."
            ]
    return []


def _agree(tensor: Tensor, other: Tensor | None) -> bool:
    if other is None or other.shape != tensor.shape:
        return False
    return torch.allclose(tensor, other, rtol=1e-5, atol=1e-7, equal_nan=True)


def _unsaved_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Yield the buffers that are not persistent, and the tensors that are plain attributes."""
    saved = model.state_dict()
    yield from ((name, buffer) for name, buffer in model.named_buffers() if name not in saved)
    for path, layer in model.named_modules():
        for name, value in vars(layer).items():
            if isinstance(value, Tensor):
                yield f"{path}.{name}".removeprefix("."), value


class _RandomDraws(TorchFunctionMode):
    """Notes each function that draws random numbers while `model` runs, with the layer that it is in."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.hooks = model, ExitStack()
        self.running: list[str] = []
        self.places: dict[str, None] = {}

    def __enter__(self) -> "_RandomDraws":
        for name, layer in self.model.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                place = f"'{name}'" if name else "its own forward"
                self.hooks.enter_context(
                    layer.register_forward_pre_hook(lambda *_, place=place: self.running.append(place))
                )
                self.hooks.enter_context(layer.register_forward_hook(self._leave))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self.hooks.close()
        super().__exit__(*error)

    def _leave(self, *hook_arguments: Any) -> None:
        self.running.pop()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        state = torch.get_rng_state()
        result = function(*args, **(kwargs or {}))
        if self.running and not torch.equal(state, torch.get_rng_state()):
            name = function.__name__
            is_dropout = "bernoulli" in name or "dropout" in name
            what = "dropout that stays on" if is_dropout else f"torch.{name.rstrip('_')}"
            self.places[f"{what} in {self.running[-1]}"] = None
        return result
