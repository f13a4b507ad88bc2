"""The one function that runs frozen networks on probes, for joint training and for the cache alike."""

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import possible
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import Path, Routes
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.resident import ResidentBatch
from hiddenprobe.networks.trace import Trace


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
        output, hidden = family.forward_batch(networks, routes, capture, path)
    return Trace(output, hidden, architectures, capture, routes)


def blank_trace(architecture: Architecture, routes: Routes, capture: Capture) -> Trace:
    """Return a trace with the sizes N, C, R and F of a real network's, without needing one."""
    output, hidden = get_family(architecture.family).forward_blank(architecture, routes, capture)
    return Trace(output, hidden, [architecture], capture, routes)
