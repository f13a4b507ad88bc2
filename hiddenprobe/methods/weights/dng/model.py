"""DNG-Encoder: one sweep over the neural graph from its inputs to its outputs, as inference itself goes."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.methods.layers import dropout_mlp, mlp
from hiddenprobe.methods.weights.dng.settings import DngSettings
from hiddenprobe.methods.weights.graph import ACTIVATIONS, Graphs, sum_by_node
from hiddenprobe.methods.weights.inputs import FourierFeatures, with_batch_norm
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class Level(nn.Module):
    """The layers of one level. Each position of a kernel is a head; a dense layer has one wide head."""

    def __init__(self, settings: DngSettings, positions: int, convolves: bool) -> None:
        super().__init__()
        state, self.convolves = settings.width, convolves
        head, heads = (settings.head_channels, positions) if convolves else (state, 1)
        self.of_edge, self.of_state = nn.Linear(2 * settings.waves, head), nn.Linear(state, heads * head)
        self.join = mlp(heads * head, state, state) if convolves else nn.Identity()
        self.of_bias, self.norm = nn.Linear(2 * settings.waves, state), nn.LayerNorm(state)


class Dng(WeightModel):
    def __init__(self, settings: DngSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.graphs, width = Graphs(zoo, settings.standardise), settings.width
        graphs, convolves = self.graphs, zoo.architecture.family == "cnn"
        self.of_weight, self.of_bias = (
            FourierFeatures(1, settings.waves, settings.wave_scale) for _ in range(2)
        )
        self.inputs = nn.Parameter(torch.randn(graphs.inputs, width))
        self.activations = nn.Embedding(1 + len(ACTIVATIONS), width, padding_idx=0)
        self.levels = nn.ModuleList(
            Level(settings, graphs.side**2, convolves and level < graphs.depth) for level in range(graphs.top)
        )
        self.cell = nn.GRUCell(width, width)
        head_widths = [graphs.outputs * width, settings.head_width, settings.head_width, zoo.targets]
        self.head = with_batch_norm(dropout_mlp(head_widths, settings.dropout), settings.head_norm)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        graph = self.graphs(networks)
        wiring, to_device = graph.wiring, graph.to_device
        # States are appended level by level, so a node's row is its rank in that order.
        order = np.argsort(wiring.level, kind="stable")
        state_row, states = np.argsort(order), self.inputs.repeat(len(networks), 1)
        for number, level in enumerate(cast(Iterable[Level], self.levels), 1):
            nodes = np.flatnonzero(wiring.level == number)
            edges = np.flatnonzero(wiring.level[wiring.target] == number)
            if not len(nodes):
                continue
            kernels, real = graph.kernels[to_device(edges)], graph.real[to_device(edges)]
            if not level.convolves:  # its one weight lies at the centre
                kernels, real = kernels.sum(1, keepdim=True), real.any(1, keepdim=True)
            gates = (level.of_edge(self.of_weight(kernels[..., None])) * real[..., None]).flatten(1)
            sources = to_device(state_row[wiring.source[edges]])
            targets = to_device(state_row[wiring.target[edges]] - len(states))
            messages = level.join(gates * level.of_state(states).index_select(0, sources))
            received = sum_by_node(messages, targets, len(nodes))
            biases = level.of_bias(self.of_bias(graph.biases[to_device(nodes)]))
            node_inputs = biases + self.activations(graph.activation[to_device(nodes)])
            states = torch.cat([states, level.norm(self.cell(node_inputs.to(received.dtype), received))])
        return states[-len(networks) * self.graphs.outputs :].view(len(networks), -1)
