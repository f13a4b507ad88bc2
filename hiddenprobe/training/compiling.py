"""`torch.compile` for the parts of a model that see only tensors.

How a batch is run depends on its architectures, so compiling a whole step would start over for most batches.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from hiddenprobe.methods.layers import Block


def compile_parts(model: nn.Module) -> None:
    """Compile training steps. Predictions stay as they are, so a saved predictor gives the same ones."""
    for part in _parts(model):
        part.forward = partial(_run, part, torch.compile(part.forward))


def _run(part: nn.Module, compiled: Any, *arguments: Any, **options: Any) -> Any:
    forward = compiled if part.training else partial(type(part).forward, part)
    return forward(*arguments, **options)


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, Block | nn.Sequential):
        yield module
    else:
        for child in module.children():
            yield from _parts(child)
