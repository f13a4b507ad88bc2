from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.api.reading import batch_of, read
from hiddenprobe.errors import InputError
from hiddenprobe.networks import forward, templates
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.trace import Trace
from hiddenprobe.settings import parse
from hiddenprobe.zoo.folder.blueprint import Blueprint


def trace(module: nn.Module, probes: Tensor | np.ndarray, layers: Sequence[str] | None = None) -> Trace:
    """Run a copy of `module` in evaluation mode on (N, ...) probes, on the CPU.

    The trace is a batch of one. It has the mean and deviation of each channel of the named `layers`, by
    default every linear and convolutional one.
    """
    probes = torch.as_tensor(probes).to("cpu", torch.float32)
    if probes.ndim < 2 or not probes.numel():
        raise InputError(f"probes must have the shape (N, ...), not {tuple(probes.shape)}.")
    factory = templates.name_of(lambda: module)
    try:
        given = {"family": "module", "factory": factory, "input_shape": probes.shape[1:], "layers": layers}
        network = read(module, "the module", parse(Blueprint, given))
        return forward.trace(batch_of([network]), {"input": probes}, Capture())
    finally:
        templates.forget(factory)
