"""What is compared of a network: its outputs, and each unit's response to every probe."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.trace import Trace, ignores_probes

MIN_PROBES, MAX_PROBES = 4, 2048
MAX_WIDTH = 65_536
# A unit is constant if it varies by less than this many of its type's smallest steps.
ROUNDING_STEPS = {torch.float16: 2, torch.float32: 32}


class Responses(NamedTuple):
    """One network's responses. N counts probes. A diverged network has no layers and no outputs."""

    name: str
    layer_names: tuple[str, ...]
    widths: tuple[int, ...]
    output: np.ndarray  # (N, outputs)
    hidden: np.ndarray  # (units, N), with zeros for a unit that is constant
    base: str | None = None  # a digest of the model whose responses were subtracted
    ignores_probes: bool = False

    @classmethod
    def diverged(cls, name: str) -> "Responses":
        return cls(name, (), (), np.empty((0, 0), np.float32), np.empty((0, 0), np.float32))


def responses_in(traced: Trace, names: Sequence[str], is_cached: bool = False) -> Iterator[Responses]:
    """Yield each network's responses, from a trace of all layers. That of a channel is its mean."""
    dtype = getattr(torch, traced.capture.dtype) if is_cached else torch.float32
    rounding = ROUNDING_STEPS[dtype] * torch.finfo(dtype).eps
    outputs, means = traced.output.float().cpu().numpy(), traced.hidden[..., 0].float().cpu().numpy()
    rows = zip(names, traced.architectures, outputs, means, ignores_probes(traced).tolist(), strict=True)
    for name, architecture, output, padded, is_constant in rows:
        if max(architecture.widths) > MAX_WIDTH:
            raise InputError(
                f"{name} has a layer of {max(architecture.widths):,} units. Comparing takes time with "
                f"the square of that, and the limit is {MAX_WIDTH:,}."
            )
        hidden = padded[: sum(architecture.widths)]
        if not (np.isfinite(output).all() and np.isfinite(hidden).all()):
            yield Responses.diverged(name)
            continue
        sizes = np.abs(hidden).max(1)
        # A difference from a base is rounded as coarsely as the two states were.
        noise = max(1e-5, 1e-4 * sizes.max()) if architecture.subtracted_base else 0
        varies = np.ptp(hidden / 2, 1) > np.maximum(rounding * sizes, noise) / 2
        layers = architecture.layer_names, architecture.widths
        yield Responses(
            name, *layers, output.copy(), hidden * varies[:, None], architecture.subtracted_base, is_constant
        )


def check_probe_count(count: int) -> None:
    if not MIN_PROBES <= count <= MAX_PROBES:
        raise InputError(f"probes: a comparison takes {MIN_PROBES} to {MAX_PROBES:,} of them, not {count:,}.")
