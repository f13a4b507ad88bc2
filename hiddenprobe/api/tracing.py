from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, described, explained
from hiddenprobe.io.networks import batch_of, read
from hiddenprobe.networks import forward
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.networks.trace import Trace


def trace(module: nn.Module, probes: Tensor | np.ndarray, layers: Sequence[str] | None = None) -> Trace:
    """Run a copy of `module` in evaluation mode on (N, ...) probes, on the CPU.

    The trace is a batch of one. It has the mean and deviation of each channel of the named `layers`, by
    default every linear and convolutional one.
    """
    if not isinstance(module, nn.Module):
        raise InputError(
            f"trace takes one torch.nn.Module, not a {type(module).__name__}. For a checkpoint or a state "
            "dict, load it into your model first."
        )
    probes, factory = _as_tensor(probes), module_tracing.name_of(lambda: module, type(module).__name__)
    try:
        given = {"family": "module", "factory": factory, "input_shape": probes.shape[1:], "layers": layers}
        network = read(module, "the module", parse_config(given))
        with explained(None), exact_float32():
            return forward.trace(batch_of([network]), {"input": probes}, Capture())
    finally:
        module_tracing.forget(factory)


def _as_tensor(given: object) -> Tensor:
    try:
        probes = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given, order="C"))
        probes = probes.to("cpu", torch.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"probes must be a tensor or an array of numbers ({described(error)}).") from None
    if probes.ndim < 2 or not probes.numel():
        raise InputError(f"probes must have the shape (N, ...), not {tuple(probes.shape)}.")
    if not probes.isfinite().all():
        raise InputError("probes must be finite.")
    return probes
