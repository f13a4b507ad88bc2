"""The one function that runs frozen networks on probes, for joint training and for the cache alike."""

from collections.abc import Callable, Mapping
from typing import Literal

from torch import Tensor

from hiddenprobe.networks import cnn_grouped, cnn_looped, mlp, module, transformer
from hiddenprobe.networks.batch import Networks
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.trace import Trace, merge

# A bank's routes by name. Each is one tensor whose first axis counts probes.
Routes = Mapping[str, Tensor]
Path = Literal["cpu", "gpu"]
Forward = Callable[[Networks, Routes, Capture, Path], tuple[Tensor, Tensor]]


def _cnn(networks: Networks, routes: Routes, capture: Capture, path: Path) -> tuple[Tensor, Tensor]:
    (images,) = routes.values()
    return (cnn_looped if path == "cpu" else cnn_grouped).run(networks, images, capture)


def _stacked(run: Callable[..., tuple[Tensor, Tensor]]) -> Forward:
    """For a family whose networks run as stacked matrices: one pass for each architecture in the batch."""

    def forward(networks: Networks, routes: Routes, capture: Capture, path: Path) -> tuple[Tensor, Tensor]:
        parts = [(rows, *run(own, tensors, routes, capture)) for rows, own, tensors in networks.alike()]
        return merge(parts)

    return forward


FORWARDS: dict[str, Forward] = {
    "mlp": _stacked(mlp.run),
    "cnn": _cnn,
    "transformer": _stacked(transformer.run),
    "module": _stacked(module.run),
}


def trace(networks: Networks, routes: Routes, capture: Capture, path: Path | None = None) -> Trace:
    """Run every network on every probe. Gradients reach the probes and never the weights.

    Both paths give the same numbers on any device; the default is the faster one for the networks' own.
    """
    architectures = networks.architectures
    path = path or ("cpu" if networks.values.device.type == "cpu" else "gpu")
    output, hidden = FORWARDS[architectures[0].family](networks, routes, capture, path)
    return Trace(output, hidden, architectures, capture, routes)
