"""The embedding of a neural graph (Kofinas et al., 2024), which NG-GNN and NG-T share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.methods.weights.augment import augmented
from hiddenprobe.methods.weights.graph import ACTIVATIONS, Graph, Graphs, replace_rows
from hiddenprobe.methods.weights.inputs import FourierFeatures
from hiddenprobe.methods.weights.neural_graph.settings import NeuralGraphSettings
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.zoo.info import ZooInfo


class Embedded(NamedTuple):
    graph: Graph
    nodes: Tensor
    edges: Tensor  # the graph's edges, then any reversed ones, and last that of a missing edge
    source: np.ndarray
    target: np.ndarray


class ProbeFeatures(nn.Module):
    """Each node's activations on learned inputs. A channel's map counts by its mean."""

    def __init__(self, count: int, zoo: ZooInfo, width: int) -> None:
        super().__init__()
        self.inputs = nn.Parameter(torch.empty(count, *zoo.architecture.input_shape).uniform_(-1, 1))
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(count, width), nn.LayerNorm(width)) for _ in range(zoo.max_depth + 2)
        )

    def forward(self, networks: NetworkBatch, graph: Graph) -> Tensor:
        traced = trace(networks, {"input": self.inputs}, Capture())
        inputs = self.inputs[..., None].flatten(2).mean(2).T.expand(len(networks), -1, -1)
        values = torch.cat([inputs, traced.hidden[..., 0], traced.output.mT], 1)
        ends = inputs.shape[1], traced.output.shape[2]
        is_unit = np.arange(traced.hidden.shape[1]) < graph.sizes[:, None] - sum(ends)
        present = np.pad(is_unit, [(0, 0), ends], constant_values=True)
        values = values.flatten(0, 1)[graph.to_device(np.flatnonzero(present))]
        by_level = torch.stack([layer(values) for layer in self.layers])
        return by_level[graph.to_device(graph.wiring.level), graph.to_device(np.arange(len(values)))]


class Embedding(nn.Module):
    def __init__(self, settings: NeuralGraphSettings, zoo: ZooInfo, edge_width: int) -> None:
        super().__init__()
        self.settings, self.graphs, width = settings, Graphs(zoo), settings.width
        self.are_inrs = zoo.traits.inr

        def encoder(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(
                FourierFeatures(inputs, settings.waves, settings.wave_scale),
                nn.Linear(2 * settings.waves, outputs),
            )

        numbers = self.graphs.side**2 * (3 if settings.reverse_edges else 1)
        self.node, self.node_out = encoder(1, width), nn.Linear(width, width)
        self.edge, self.edge_out = encoder(numbers, edge_width), nn.Linear(edge_width, edge_width)
        self.dense = encoder(numbers, edge_width) if settings.dense_apart else None
        self.positions = nn.Embedding(self.graphs.positions, width)
        self.activations = nn.Embedding(1 + len(ACTIVATIONS), width, padding_idx=0)
        self.probes = ProbeFeatures(settings.probe_features, zoo, width) if settings.probe_features else None

    def forward(self, networks: NetworkBatch) -> Embedded:
        networks = augmented(networks, self.settings, self.are_inrs) if self.training else networks
        graph = self.graphs(networks)
        wiring, nodes = graph.wiring, self.node(graph.biases)
        nodes = self.node_out(nodes + self.probes(networks, graph) if self.probes else nodes)
        nodes = nodes + self.positions(graph.to_device(wiring.position)) + self.activations(graph.activation)

        values, source, target = graph.kernels, wiring.source, wiring.target
        if self.settings.reverse_edges:
            zeros = torch.zeros_like(values)
            values = torch.cat([torch.cat([values, zeros, values], 1), torch.cat([zeros, values, values], 1)])
            source, target = np.concatenate([source, target]), np.concatenate([target, source])
        edges = self.edge(torch.cat([values, values.new_zeros(1, values.shape[1])]))
        if self.dense:
            is_last_layer = np.maximum(wiring.level[source], wiring.level[target]) == self.graphs.top
            dense_rows = graph.to_device(np.flatnonzero(is_last_layer))
            edges = replace_rows(edges, dense_rows, self.dense(values[dense_rows]))
        return Embedded(graph, nodes, self.edge_out(edges), source, target)
