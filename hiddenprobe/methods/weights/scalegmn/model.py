"""ScaleGMN (Kalogeropoulos et al., 2024): message passing that commutes with rescaling a hidden neuron.

If a neuron is rescaled by q, its state is too. An edge from j to i changes by q_i / q_j, so its product with
j's state changes as i's state does. For tanh and sine, q is a sign.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.kernels.dropout import Dropout
from hiddenprobe.methods.layers import linear
from hiddenprobe.methods.weights.graph import (
    ACTIVATIONS,
    Graph,
    Graphs,
    node_activations,
    replace_rows,
    sum_by_node,
)
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.scalegmn.settings import ScaleGmnSettings
from hiddenprobe.methods.weights.symmetry import BySymmetry
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo

TINY = 1e-20  # a square that counts as zero


def _mlp(inputs: int, inner: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, inner), nn.LayerNorm(inner), nn.SiLU(), nn.Linear(inner, outputs))


class Canonicalise(nn.Module):
    """A map of a state that no change of its scale or sign affects."""

    def __init__(self, settings: ScaleGmnSettings, width: int, sign: bool) -> None:
        super().__init__()
        self.sign = sign
        self.either = _mlp(width, settings.inner, width) if sign and settings.symmetrised else None

    def forward(self, states: Tensor) -> Tensor:
        if self.either:
            return self.either(states) + self.either(-states)
        if self.sign:
            return states.abs()
        return states / (torch.linalg.vector_norm(states, dim=1, keepdim=True) + 1e-10)


class Gated(nn.Module):
    """A linear layer under a gate that the symmetry cannot change.

    The `outer` nodes, a network's inputs and outputs, have no symmetry and gate on their raw state.
    """

    def __init__(self, settings: ScaleGmnSettings, inputs: int, sign: bool) -> None:
        super().__init__()
        self.linear, self.canon = linear(inputs, settings.width), Canonicalise(settings, inputs, sign)
        self.hidden, self.outer = (_mlp(inputs, settings.inner, settings.width) for _ in range(2))

    def forward(self, states: Tensor, outer: Tensor) -> Tensor:
        gates = replace_rows(self.hidden(self.canon(states)), outer, self.outer(states[outer]))
        return self.linear(states) * gates


class Direction(nn.Module):
    """The messages along one direction of the edges, and the update of those edges."""

    def __init__(self, settings: ScaleGmnSettings, sign: bool, last: bool, reciprocal: bool) -> None:
        super().__init__()
        width, self.reciprocal = settings.width, reciprocal
        self.of_edge, self.of_node = linear(width, width), linear(width, width)
        self.message, self.last = Gated(settings, width, sign), last
        if not last:
            self.canon, self.edge = Canonicalise(settings, width, sign), linear(width, width)
            self.ends, self.gate = nn.Linear(width, 2 * settings.inner), _mlp(1, settings.inner, width)[1:]

    def forward(
        self, nodes: Tensor, outer: Tensor, edges: Tensor, source: Tensor, target: Tensor, to_outer: Tensor
    ) -> tuple[Tensor, Tensor]:
        messages = self.of_edge(edges) * self.of_node(nodes).index_select(0, source)
        if self.reciprocal:
            # The reciprocal of a weight near 0 would drown all else. The state that a message goes to changes
            # scale as it does, so capping it at that state's size keeps the symmetry.
            cap = nodes.square().sum(1, keepdim=True).index_select(0, target) + TINY
            messages = messages * (cap.sqrt() * (cap + messages.square().sum(1, keepdim=True)).rsqrt())
        messages = self.message(messages, to_outer)
        if not self.last:
            of_source, of_target = self.ends(replace_rows(self.canon(nodes), outer, nodes[outer])).chunk(2, 1)
            edges = self.edge(edges) * self.gate(
                of_source.index_select(0, source) + of_target.index_select(0, target)
            )
        return sum_by_node(messages, target, len(nodes)), edges


class ScaleGmnLayer(nn.Module):
    def __init__(self, settings: ScaleGmnSettings, sign: bool, last: bool) -> None:
        super().__init__()
        self.directions = nn.ModuleList([Direction(settings, sign, last, reciprocal=False)])
        if settings.backward:
            self.directions.append(Direction(settings, sign, last, reciprocal=not sign))
        self.update = Gated(settings, (1 + len(self.directions)) * settings.width, sign)
        self.skip = linear(settings.width, settings.width) if settings.skips else None
        self.drop = Dropout(0 if last else settings.dropout)

    def forward(
        self, nodes: Tensor, outer: Tensor, edges: list[Tensor], ends: list[tuple[Tensor, ...]]
    ) -> tuple[Tensor, list[Tensor]]:
        received, updated_edges = [], []
        for direction, direction_edges, direction_ends in zip(self.directions, edges, ends, strict=True):
            messages, new_edges = direction(nodes, outer, direction_edges, *direction_ends)
            received.append(messages)
            updated_edges.append(new_edges)
        updated = self.update(torch.cat([nodes, *received], 1), outer)
        return self.drop(updated + self.skip(nodes) if self.skip else updated), updated_edges


def _half_periods(network: Any) -> np.ndarray:
    """Return for each node how many half periods one unit of its bias is, or 0 unless it is a sine."""
    is_sine = node_activations(network) == 1 + ACTIVATIONS.index("sine")
    return is_sine * getattr(network, "frequency", 1) / math.pi


def _in_phase(graph: Graph) -> Graph:
    """Move each sine's bias within a quarter period of 0. Half a period flips its outgoing weights."""
    sines = graph.per_node(_half_periods)[:, None].to(graph.biases)
    turns = (graph.biases * sines).round()
    biases = graph.biases - turns / sines.where(sines != 0, 1)
    return replace(graph, biases=biases, kernels=graph.kernels * (1 - 2 * turns.remainder(2))[graph.source])


class ScaleGmnBranch(WeightModel):
    def __init__(self, settings: ScaleGmnSettings, zoo: ZooInfo, sign: bool) -> None:
        super().__init__()
        self.graphs, self.sign, width = Graphs(zoo, standardise=False), sign, settings.width
        graphs, directions = self.graphs, 2 if settings.backward else 1
        self.scales = nn.ModuleList(Standardise(graphs.top + 1, centre=False) for _ in range(2))
        self.node = linear(1, width)
        self.edges = nn.ModuleList(linear(graphs.side**2, width) for _ in range(directions))
        self.positions = nn.Embedding(graphs.positions, width)
        self.edge_positions = nn.Embedding(graphs.positions, width) if settings.edge_positions else None
        self.layers = nn.ModuleList(
            ScaleGmnLayer(settings, sign, index == settings.depth - 1) for index in range(settings.depth)
        )
        self.hidden = None
        if settings.full_readout:
            self.hidden = nn.Sequential(
                Canonicalise(settings, width, sign), _mlp(width, settings.inner, width)
            )
        ends = {0: graphs.inputs} if settings.backward or self.hidden else {}
        ends[graphs.top] = graphs.outputs
        projected = settings.backward and not self.hidden
        self.ends = nn.ModuleDict()
        for level, count in ends.items():
            self.ends[str(level)] = nn.Linear(count * width, width) if projected else nn.Identity()
        head_vectors = 2 if projected else sum(ends.values())
        if self.hidden:
            head_vectors += 1
        self.head = _mlp(width * head_vectors, settings.inner, zoo.targets)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        graph = _in_phase(self.graphs(networks))
        wiring, to_device = graph.wiring, graph.to_device
        is_outer = (wiring.level == 0) | (wiring.level == self.graphs.top)
        level, outer = to_device(wiring.level[:, None]), to_device(np.flatnonzero(is_outer))
        biases = self.scales[0](graph.biases, level)
        kernels = self.scales[1](graph.kernels, level[graph.target], graph.real)
        nodes, positions = self.node(biases + (level == 0)), self.positions(to_device(wiring.position))
        nodes = torch.where(to_device(is_outer[:, None]), nodes + positions, nodes * positions)

        # Backwards an edge must change by q_j / q_i, as a sign already does and a scale's reciprocal does.
        squares = kernels.square().sum(1, keepdim=True)
        reverse = kernels if self.sign else kernels / squares.where(squares > TINY, 1)
        edges = [embed(values) for embed, values in zip(self.edges, (kernels, reverse), strict=False)]
        if self.edge_positions:
            # The edges of an input or an output have their own; all others go by their layer.
            edge_nodes = np.where(wiring.level[wiring.source] == 0, wiring.source, wiring.target)
            edges = [states * self.edge_positions(to_device(wiring.position[edge_nodes])) for states in edges]
        pairs = [(wiring.source, wiring.target), (wiring.target, wiring.source)][: len(edges)]
        ends = [
            (to_device(source), to_device(target), to_device(np.flatnonzero(is_outer[target])))
            for source, target in pairs
        ]
        for layer in self.layers:
            nodes, edges = layer(nodes, outer, edges, ends)

        features = [
            project(graph.at_level(nodes, int(end_level))) for end_level, project in self.ends.items()
        ]
        if self.hidden:
            owner = np.repeat(np.arange(len(networks)), graph.sizes)[~is_outer]
            hidden_states = self.hidden(nodes[to_device(np.flatnonzero(~is_outer))])
            features.append(sum_by_node(hidden_states, to_device(owner), len(networks)))
        return torch.cat(features, 1)


class ScaleGmn(BySymmetry):
    branch_class = ScaleGmnBranch
