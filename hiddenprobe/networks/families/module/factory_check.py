"""Tell whether a user's factory still computes what it did. Equal tensor shapes do not show that."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture

KEPT = 16  # numbers from each of up to 64 layers, and from the output
MAX_LAYERS = 64


def reference_responses(module: ModuleArchitecture) -> list[list[float]]:
    """A few of the model's responses under fixed weights and inputs, to store with a predictor."""
    return [row.tolist() for row in _responses(module, 1.0)]


def responds_alike(module: ModuleArchitecture, stored: Sequence[Sequence[float]]) -> bool:
    """Whether the factory gives the `stored` responses, up to rounding.

    Some models, such as SIRENs, amplify rounding a great deal. How much is measured, by nudging the weights.
    """
    responses, nudged = _responses(module, 1.0), _responses(module, 1 + 1e-6)
    if [len(row) for row in responses] != [len(row) for row in stored]:
        return False
    for row, nudged_row, stored_row in zip(responses, nudged, stored, strict=True):
        tolerance = 1e-4 * np.abs(row).max() + 30 * np.abs(nudged_row - row).max()
        if np.abs(row - stored_row).max() > tolerance:
            return False
    return True


@torch.no_grad()
@exact_float32()
def _responses(module: ModuleArchitecture, gain: float) -> list[np.ndarray]:
    """A row for each observed call of a layer, and then for the output. Stored predictors depend on these."""
    rows = []

    def keep(values: Tensor) -> None:
        places = torch.linspace(0, values.numel() - 1, KEPT, dtype=torch.float64).long()
        rows.append(values.flatten()[places].double().nan_to_num(0, 0, 0).numpy())

    # Seeded, for a model with randomness that its state dict does not hold.
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        model = module_tracing.instantiate(module.factory, module.arguments).float()
        _set_fixed_weights(model, gain)
        torch.default_generator.manual_seed(0)
        inputs = _uniform("inputs", (2, *module.input_shape))
        layers = [tap.layer for tap in module.taps[:MAX_LAYERS]]
        with module_tracing.forward_hooks(model, layers, lambda name, call, output: keep(output)):
            keep(module_tracing.run_model(model, module.factory, inputs))
    return rows


def _set_fixed_weights(model: nn.Module, gain: float) -> None:
    """Values that depend on a tensor's name alone, and are of about the size that training leaves."""
    for name, tensor in model.state_dict().items():
        if not isinstance(tensor, Tensor) or not tensor.numel():
            continue
        values = gain * _uniform(name, tuple(tensor.shape))
        if not tensor.is_floating_point():
            tensor.zero_()  # a valid index
        elif tensor.ndim > 1:
            tensor.copy_(values * math.sqrt(6 / tensor[0].numel()))
        elif name.endswith(("bias", "mean")):
            tensor.copy_(values / 2)
        else:
            tensor.copy_(1 + values / 2)  # a scale or a variance


def _uniform(name: str, shape: Shape) -> Tensor:
    # NumPy promises that this generator, unlike its newer one, never changes.
    generator = np.random.RandomState(zlib.crc32(name.encode()))
    return torch.tensor(generator.uniform(-1, 1, shape), dtype=torch.float32)
