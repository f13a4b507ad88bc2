"""The one function that runs frozen networks on probes, for joint training and for the cache alike."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import possible
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import Family, Path, Routes
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.resident import ResidentBatch
from hiddenprobe.networks.trace import Trace, merge

# The maps of one network on all probes; those that a batch keeps for its backward pass; and those of a chunk.
# A published Wild Park step keeps a little over 2 GiB, and would take 60% longer in chunks.
MAX_RUN_BYTES, MAX_KEPT_BYTES, CHUNK_BYTES = 2**28, 3 * 2**30, 2**25


def trace(networks: NetworkBatch, routes: Routes, capture: Capture, path: Path | None = None) -> Trace:
    """Run every network on every probe. Gradients reach the probes and never the weights.

    `path` chooses the implementation tuned for a CPU or for a GPU. Both give the same numbers on any device,
    and the default is the one for the networks' device.
    """
    architectures = networks.architectures
    family = get_family(possible(architectures)[0].family)
    if isinstance(networks, ResidentBatch):
        output, hidden = family.forward_resident(networks, routes, capture)
    else:
        path = path or ("cpu" if networks.values.device.type == "cpu" else "gpu")
        output, hidden = _within_memory(family, networks, routes, capture, path)
    return Trace(output, hidden, architectures, capture, routes)


def _within_memory(
    family: Family[Any, Any], networks: NetworkBatch, routes: Routes, capture: Capture, path: Path
) -> tuple[Tensor, Tensor]:
    """Run the batch whole if its maps fit, and otherwise one network on a few probes at a time."""
    name, probes = next(iter(routes.items()))
    if not family.activations_per_probe(networks.layouts[0].architecture, probes.shape[1:]):
        return family.forward_batch(networks, routes, capture, path)
    probe_bytes = [
        4 * family.activations_per_probe(each, probes.shape[1:]) for each in networks.architectures
    ]
    learns = torch.is_grad_enabled() and probes.requires_grad
    kept_bytes = len(probes) * sum(probe_bytes) if learns else 0
    if len(probes) * max(probe_bytes) <= MAX_RUN_BYTES and kept_bytes <= MAX_KEPT_BYTES:
        return family.forward_batch(networks, routes, capture, path)

    def run(network: NetworkBatch, chunk: Tensor) -> tuple[Tensor, Tensor]:
        return family.forward_batch(network, {name: chunk}, capture, path)

    # A checkpoint runs its chunk again in the backward pass, in place of keeping its maps.
    run_chunk = partial(checkpoint, run, use_reentrant=False) if learns else run
    parts = []
    for row, size in enumerate(probe_bytes):
        network, chunks = networks.take(np.array([row])), probes.split(max(1, CHUNK_BYTES // size))
        outputs, hiddens = zip(*(run_chunk(network, chunk) for chunk in chunks), strict=True)
        parts.append(([row], torch.cat(outputs, 1), torch.cat(hiddens, 2)))
    return merge(parts)


def blank_trace(architecture: Architecture, routes: Routes, capture: Capture) -> Trace:
    """Return a trace with the sizes N, C, R and F of a real network's, without needing one."""
    family, (name, probes) = get_family(architecture.family), next(iter(routes.items()))
    if family.activations_per_probe(architecture, probes.shape[1:]):  # its probes run apart, so one will do
        output, hidden = family.forward_blank(architecture, {name: probes[:1]}, capture)
        output, hidden = output.expand(-1, len(probes), -1), hidden.expand(-1, -1, len(probes), -1)
    else:
        output, hidden = family.forward_blank(architecture, routes, capture)
    return Trace(output, hidden, [architecture], capture, routes)
