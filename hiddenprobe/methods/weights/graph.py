"""A batch as one graph: a node for each neuron or channel, and an edge for each weight or kernel.

Letters: V nodes, E edges, and the P positions of the zoo's largest kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.space import check_layered
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import describe_each
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.layout import Layout
from hiddenprobe.zoo.info import ZooInfo

# Saved predictors have an embedding for each of these, in this order. The others share the nearest one's.
ACTIVATIONS = ("relu", "gelu", "sine", "tanh", "sigmoid", "leaky_relu", "none")
NEAREST = {"elu": "leaky_relu", "selu": "leaky_relu", "silu": "gelu", "softplus": "gelu"}


class Wiring(NamedTuple):
    """A graph's structure, on the host. A network's nodes run from its inputs to its outputs."""

    level: np.ndarray  # (V,): 0 for inputs, and the zoo's greatest depth plus 1 for outputs
    position: np.ndarray  # (V,): one for each input, each hidden layer and each output
    bias: np.ndarray  # (V,): where it lies among the weights, or -1
    source: np.ndarray  # (E,)
    target: np.ndarray  # (E,)
    skip: np.ndarray  # (E,): whether it is a residual connection
    kernel: np.ndarray  # (E, P): where its entries lie, or -1


@lru_cache(maxsize=512)
def _wiring(layout: Layout, depth: int, side: int) -> Wiring:
    network = cast(MlpArchitecture | CnnArchitecture, layout.architecture)
    indices = layout.views(np.arange(layout.starts[-1]))
    widths = [network.input_shape[0], *network.widths, network.outputs]
    level = np.repeat([*range(len(widths) - 1), depth + 1], widths)
    position = widths[0] + level - 1
    position[: widths[0]] = range(widths[0])
    position[-widths[-1] :] = widths[0] + depth + np.arange(widths[-1])
    nodes, edges = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1]), []
    for depth_index, weight in enumerate(indices[::2]):
        kernel_side = weight.shape[2] if weight.ndim == 4 else 1
        margin = ((side - kernel_side) // 2, (side - kernel_side + 1) // 2)
        squares = weight.reshape(-1, kernel_side, kernel_side)
        kernel = np.pad(squares, [(0, 0), margin, margin], constant_values=-1)
        source, target = (grid.ravel() for grid in np.meshgrid(nodes[depth_index], nodes[depth_index + 1]))
        edges.append((source, target, np.zeros(len(source), bool), kernel.reshape(len(source), -1)))
    for depth_index, layer in enumerate(network.layers):
        if (earlier := getattr(layer, "residual", None)) is not None:
            count = min(widths[depth_index + 1], widths[earlier + 1])
            source, target = nodes[earlier + 1][:count], nodes[depth_index + 1][:count]
            edges.append((source, target, np.ones(count, bool), np.full((count, side**2), -1)))
    bias = np.concatenate([np.full(widths[0], -1), *indices[1::2]])
    return Wiring(level, position, bias, *map(np.concatenate, zip(*edges, strict=True)))


def node_activations(network: MlpArchitecture | CnnArchitecture) -> np.ndarray:
    """Return each node's 1-based index into ACTIVATIONS, or 0 for an input or an output."""
    names = [NEAREST.get(layer.activation, layer.activation) for layer in network.layers]
    indices = [0, *(1 + ACTIVATIONS.index(name) for name in names), 0]
    return np.repeat(indices, [network.input_shape[0], *network.widths, network.outputs])


@dataclass(frozen=True)
class Graph:
    """A batch's wiring, with its weights on the device."""

    networks: NetworkBatch
    wiring: Wiring  # of the whole batch
    sizes: np.ndarray  # (B,): the nodes of each network
    biases: Tensor  # (V, 1)
    kernels: Tensor  # (E, P), centred; a residual connection is a 1 at the centre
    real: Tensor  # (E, P): which positions its kernel has

    def to_device(self, array: np.ndarray) -> Tensor:
        """Upload an array that was computed from `wiring` and `sizes` alone."""
        return self.networks.constant(array)

    def per_node(self, describe: Callable[[Any], np.ndarray]) -> Tensor:
        """Return (V,), given a function from an architecture to a number for each of its nodes."""
        described = describe_each(self.networks.architectures, self.biases.device, describe)
        is_node = np.arange(described.shape[1]) < self.sizes[:, None]
        return described.flatten().index_select(0, self.to_device(np.flatnonzero(is_node)))

    @cached_property
    def activation(self) -> Tensor:
        return self.per_node(node_activations)

    @cached_property
    def source(self) -> Tensor:
        return self.to_device(self.wiring.source)

    @cached_property
    def target(self) -> Tensor:
        return self.to_device(self.wiring.target)

    def at_level(self, nodes: Tensor, level: int) -> Tensor:
        """Map (V, d) to (B, n d), for the inputs or the outputs."""
        rows = self.to_device(np.flatnonzero(self.wiring.level == level))
        return nodes.index_select(0, rows).view(len(self.sizes), -1)


class Graphs(nn.Module):
    """A reader of networks as a Graph, with each layer's weights and biases scaled by the train split."""

    def __init__(self, zoo: ZooInfo, standardise: bool = True, centre: bool = True) -> None:
        super().__init__()
        check_layered(zoo, "Graphs")
        self.depth, self.side = zoo.max_depth, max(max(shape[2:], default=1) for shape in zoo.envelope)
        self.inputs, self.outputs = zoo.architecture.input_shape[0], zoo.architecture.outputs
        self.top = self.depth + 1  # the level of the outputs
        self.positions = self.inputs + self.depth + self.outputs
        self.scales = nn.ModuleList()
        if standardise:  # the biases, then the kernels
            self.scales.extend(Standardise(self.top + 1, centre) for _ in range(2))

    def check_compatible(self, architecture: Architecture) -> None:
        side = max(max(shape[2:], default=1) for shape in architecture.tensors().values())
        if len(architecture.widths) > self.depth or side > self.side:
            raise InputError(
                f"the zoo had at most {self.depth} hidden layers, and kernels of at most {self.side}"
            )

    def forward(self, networks: NetworkBatch) -> Graph:
        wirings = [_wiring(layout, self.depth, self.side) for layout in networks.wired_like()]
        wiring = Wiring(*map(np.concatenate, zip(*wirings, strict=True)))
        sizes = np.array([len(member.level) for member in wirings])
        edge_counts = np.array([len(member.source) for member in wirings])
        first_node = np.repeat(np.cumsum(sizes) - sizes, edge_counts)
        wiring = wiring._replace(source=wiring.source + first_node, target=wiring.target + first_node)
        offsets, constant = networks.device_offsets(), networks.constant

        def read(
            indices: np.ndarray, counts: np.ndarray, levels: np.ndarray, scale_index: int
        ) -> tuple[Tensor, Tensor]:
            real, owners = constant(indices >= 0), constant(np.repeat(np.arange(len(counts)), counts))
            values = networks.values[constant(indices.clip(0)) + offsets[owners, None]] * real
            if self.scales:
                values = self.scales[scale_index](values, constant(levels[:, None]), real)
            return values, real

        biases, _ = read(wiring.bias[:, None], sizes, wiring.level, 0)
        kernels, real = read(wiring.kernel, edge_counts, wiring.level[wiring.target], 1)
        is_centre = np.arange(self.side**2) == (self.side - 1) // 2 * (self.side + 1)
        skips = constant(wiring.skip[:, None] & is_centre)
        return Graph(networks, wiring, sizes, biases, kernels + skips, real | skips)


def replace_rows(values: Tensor, rows: Tensor, replacements: Tensor) -> Tensor:
    """Return `index_copy` along the first axis, in the wider of the two types.

    The CPU's autocast widens them itself. CUDA's does not, and it gives a norm in float32 where a linear
    layer beside it gives bfloat16.
    """
    dtype = torch.promote_types(values.dtype, replacements.dtype)
    return values.to(dtype).index_copy(0, rows, replacements.to(dtype))


def sum_by_node(messages: Tensor, into: Tensor, count: int) -> Tensor:
    """Return the sum of the messages `into` each of `count` nodes."""
    return messages.new_zeros(count, messages.shape[1]).index_add_(0, into, messages)
