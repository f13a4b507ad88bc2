"""How many probes the paper's theorems ask for, and whether a network meets their assumptions."""

import math
from collections import Counter
from typing import NamedTuple

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture

ANALYTIC = {"tanh", "sigmoid", "sine", "gelu", "none"}
# Also injective, and no polynomial.
UNDOABLE = {"tanh", "sigmoid"}


class Count(NamedTuple):
    theorem: int
    sees: str  # "outputs" or "hidden"
    probes: int | None  # None where the formula has no meaning for the family
    assumes: str
    unmet: str  # why it does not hold for this network, or ""


def probe_counts(network: Architecture, epsilon: float = 0.01, delta: float = 0.01) -> list[Count]:
    """Theorem 11 is about agreeing on all but a share `epsilon` of inputs, with probability 1 - `delta`."""
    layers: Counter[str] = Counter()
    for name, shape in network.tensors().items():
        layers[".".join(name.split(".")[: 2 if name.startswith(("layers", "blocks")) else 1])] += math.prod(
            shape
        )
    total = layers.total()

    def other_than(allowed: set[str]) -> str:
        if isinstance(network, MlpArchitecture | CnnArchitecture):
            odd = sorted({layer.activation for layer in network.layers} - allowed)
            return f"it has {odd[0]}" if odd else ""
        return (
            "it has relu" if isinstance(network, TransformerArchitecture) else "its code cannot be inspected"
        )

    skips = isinstance(network, CnnArchitecture) and any(
        each.residual not in (None, at - 1) for at, each in enumerate(network.layers)
    )
    widest = outputs = hidden = attention = None
    if isinstance(network, MlpArchitecture):
        widest, depth, neurons = (
            max(*network.input_shape, *network.widths) + 1,
            len(network.layers) + 1,
            sum(network.widths),
        )
        outputs, hidden = (
            math.ceil(6 / epsilon * (size * math.log(math.e * factor / epsilon) + math.log(2 / delta)))
            for size, factor in (
                (total * depth, 48 * depth * (neurons + 1)),
                (total, 24 * (neurons + network.outputs)),
            )
        )
    if isinstance(network, TransformerArchitecture):
        attention = network.width * (2 * network.heads + 1) + 1
    no_mlp = "" if isinstance(network, MlpArchitecture) else "it is no MLP"
    no_stack = "it also has norms and feed-forward layers" if attention else "it is no attention stack"
    return [
        Count(1, "outputs", 2 * total + 1, "analytic", other_than(ANALYTIC)),
        Count(
            2,
            "hidden",
            widest,
            "an MLP; analytic, injective and no polynomial",
            no_mlp or other_than(UNDOABLE),
        ),
        Count(5, "hidden", attention, "attention layers alone", no_stack),
        Count(
            8,
            "hidden",
            total + max(layers.values()) + 1,
            "a chain of analytic layers",
            other_than(ANALYTIC) or "it has residuals" * skips,
        ),
        Count(11, "outputs", outputs, "a ReLU MLP; random probes", no_mlp or other_than({"relu"})),
        Count(11, "hidden", hidden, "a ReLU MLP; random probes", no_mlp or other_than({"relu"})),
    ]
