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

SAMPLES_PER_LAYER = 16  # and from the output
MAX_LAYERS = 64


def reference_responses(architecture: ModuleArchitecture) -> list[list[float]]:
    """Return a few responses under fixed weights and inputs, to store with a predictor."""
    return [row.tolist() for row in _responses(architecture, 1.0)]


def responds_alike(architecture: ModuleArchitecture, stored: Sequence[Sequence[float]]) -> bool:
    """Return whether the factory gives the `stored` responses, up to rounding.

    Some models, such as SIRENs, amplify rounding a great deal. Nudging the weights measures how much.
    """
    responses, nudged = _responses(architecture, 1.0), _responses(architecture, 1 + 1e-6)
    if [len(row) for row in responses] != [len(row) for row in stored]:
        return False
    for row, nudged_row, stored_row in zip(responses, nudged, stored, strict=True):
        tolerance = 1e-4 * np.abs(row).max() + 30 * np.abs(nudged_row - row).max()
        if np.abs(row - stored_row).max() > tolerance:
            return False
    return True


@torch.no_grad()
@exact_float32()
def _responses(architecture: ModuleArchitecture, gain: float) -> list[np.ndarray]:
    """Return samples of each observed layer and of the output. Saved predictors depend on these."""
    rows = []

    def keep(values: Tensor) -> None:
        indices = torch.linspace(0, values.numel() - 1, SAMPLES_PER_LAYER, dtype=torch.float64).long()
        samples = values.flatten()[indices]
        rows.append((samples.abs() if samples.is_complex() else samples).double().nan_to_num(0, 0, 0).numpy())

    # Seeded, for a model with randomness that its state dict does not hold.
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        model = module_tracing.instantiate(architecture.factory, architecture.arguments).float()
        _set_fixed_weights(model, gain)
        torch.default_generator.manual_seed(0)
        inputs = _uniform("inputs", (2, *architecture.input_shape))
        if architecture.vocabulary:
            inputs = (inputs.abs() * (architecture.vocabulary - 1)).round().long()
        layers = [point.layer for point in architecture.taps[:MAX_LAYERS]]
        with module_tracing.forward_hooks(model, layers, lambda name, call, output: keep(output)):
            keep(module_tracing.run_model(model, architecture.factory, inputs))
    return rows


def _set_fixed_weights(model: nn.Module, gain: float) -> None:
    """Fill each tensor with values that depend only on its name, of about a trained size."""
    for name, tensor in model.state_dict().items():
        if not isinstance(tensor, Tensor) or not tensor.numel():
            continue
        values = gain * _uniform(name, tuple(tensor.shape))
        if not (tensor.is_floating_point() or tensor.is_complex()):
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
