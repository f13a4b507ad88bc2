"""How many probes the paper's theorems ask for, and whether a network meets their assumptions."""

import math
from collections import Counter
from typing import NamedTuple

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture

ANALYTIC = {"tanh", "sigmoid", "sine", "gelu", "none"}
# Analytic, injective and not a polynomial.
INVERTIBLE = {"tanh", "sigmoid"}


class Count(NamedTuple):
    """How many probes one theorem asks for."""

    theorem: int
    sees: str  # "outputs" or "hidden"
    probes: int | None  # None where the formula has no meaning for the family
    assumes: str
    unmet: str  # why it does not hold for this network, or ""


def probe_counts(network: Architecture, epsilon: float = 0.01, delta: float = 0.01) -> list[Count]:
    """Return each theorem's count for the network.

    Theorem 11 is about agreeing on all but a fraction `epsilon` of inputs, with probability 1 - `delta`.
    """
    layer_sizes = _layer_sizes(network)
    size = layer_sizes.total()

    def sample_bound(capacity: int, factor: int) -> int:
        return math.ceil(6 / epsilon * (capacity * math.log(math.e * factor / epsilon) + math.log(2 / delta)))

    mlp_probes = relu_output_probes = relu_hidden_probes = attention_probes = None
    not_invertible = not_relu = "it is no MLP"
    if isinstance(network, MlpArchitecture):
        depth, neurons = len(network.layers) + 1, sum(network.widths)
        mlp_probes = max(*network.input_shape, *network.widths) + 1
        relu_output_probes = sample_bound(size * depth, 48 * depth * (neurons + 1))
        relu_hidden_probes = sample_bound(size, 24 * (neurons + network.outputs))
        not_invertible = _unmet_activations(network, INVERTIBLE)
        not_relu = _unmet_activations(network, {"relu"})

    not_attention = "it is no attention stack"
    if isinstance(network, TransformerArchitecture):
        attention_probes = network.width * (2 * network.heads + 1) + 1
        not_attention = "it also has norms and feed-forward layers"

    not_analytic = _unmet_activations(network, ANALYTIC)
    not_a_chain = "it has residuals" if _skips_a_layer(network) else ""
    chain_probes = size + max(layer_sizes.values()) + 1
    return [
        Count(1, "outputs", 2 * size + 1, "analytic", not_analytic),
        Count(2, "hidden", mlp_probes, "an MLP; analytic, injective and no polynomial", not_invertible),
        Count(5, "hidden", attention_probes, "attention layers alone", not_attention),
        Count(8, "hidden", chain_probes, "a chain of analytic layers", not_analytic or not_a_chain),
        Count(11, "outputs", relu_output_probes, "a ReLU MLP; random probes", not_relu),
        Count(11, "hidden", relu_hidden_probes, "a ReLU MLP; random probes", not_relu),
    ]


def _layer_sizes(network: Architecture) -> Counter[str]:
    """Count the parameters of each layer or block."""
    sizes: Counter[str] = Counter()
    for name, shape in network.tensors().items():
        name_parts = 2 if name.startswith(("layers", "blocks")) else 1
        sizes[".".join(name.split(".")[:name_parts])] += math.prod(shape)
    return sizes


def _unmet_activations(network: Architecture, allowed: set[str]) -> str:
    """Return why the network's activations are not all `allowed`, or "" if they are."""
    if isinstance(network, MlpArchitecture | CnnArchitecture):
        if network.output_activation != "none":
            return f"its output_activation is {network.output_activation}"
        others = network.activations - allowed
        return f"it has {min(others)}" if others else ""
    return "it has relu" if isinstance(network, TransformerArchitecture) else "its code cannot be inspected"


def _skips_a_layer(network: Architecture) -> bool:
    return isinstance(network, CnnArchitecture) and any(
        layer.residual not in (None, depth - 1) for depth, layer in enumerate(network.layers)
    )
