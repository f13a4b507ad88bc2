"""NG-GNN (Kofinas et al., 2024): principal neighbourhood aggregation on the neural graph."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.kernels.dropout import Dropout
from hiddenprobe.methods.layers import mlp
from hiddenprobe.methods.weights.graph import Graph, sum_by_node
from hiddenprobe.methods.weights.inputs import Standardise, with_batch_norm
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.neural_graph.embedding import Embedding
from hiddenprobe.methods.weights.neural_graph.settings import NgGnnSettings
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class Messages(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # One linear layer on both ends, applied to the few nodes rather than to the many edges.
        self.of_target, self.of_source = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.modulation = nn.Linear(width, 2 * width)
        self.update = nn.Sequential(nn.Linear(9 * width, width), nn.Linear(width, width))

    def forward(
        self, nodes: Tensor, edges: Tensor, source: Tensor, target: Tensor, degree: Tensor, gain: Tensor
    ) -> Tensor:
        scale, shift = self.modulation(edges).chunk(2, 1)
        ends = self.of_target(nodes).index_select(0, target) + self.of_source(nodes).index_select(0, source)
        messages, count = torch.addcmul(shift, scale, ends), degree.clamp(min=1)
        mean = sum_by_node(messages, target, len(nodes)) / count
        variance = sum_by_node(messages.square(), target, len(nodes)) / count - mean.square()
        extremes = [
            messages.new_zeros(mean.shape).scatter_reduce(
                0, target[:, None].expand_as(messages), messages, reduction, include_self=False
            )
            for reduction in ("amin", "amax")
        ]
        aggregates = torch.cat([mean, *extremes, (variance.relu() + 1e-5).sqrt()], 1)
        return self.update(torch.cat([nodes, aggregates, aggregates * gain], 1))


class GraphNorm(nn.LayerNorm):
    """A layer norm over all the nodes and channels of each network."""

    def forward(self, nodes: Tensor, graph: Graph) -> Tensor:  # type: ignore[override]
        network = graph.to_device(np.repeat(np.arange(len(graph.sizes)), graph.sizes))
        sizes = graph.to_device(graph.sizes[:, None])

        def network_mean(values: Tensor) -> Tensor:
            sums = sum_by_node(values.mean(1, keepdim=True), network, len(sizes))
            return (sums / sizes).index_select(0, network)

        centred = nodes - network_mean(nodes)
        return centred * (network_mean(centred.square()) + self.eps).rsqrt() * self.weight + self.bias


class Between(nn.Module):
    def __init__(self, settings: NgGnnSettings) -> None:
        super().__init__()
        width, norm = settings.width, GraphNorm if settings.graph_norm else nn.LayerNorm
        self.nodes = nn.ModuleList([norm(width), nn.SiLU(), Dropout(settings.dropout)])
        self.own, self.of_source, self.of_target, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(
        self, graph: Graph, nodes: Tensor, edges: Tensor, source: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        norm, activation, dropout = self.nodes
        nodes = dropout(activation(norm(nodes, graph) if isinstance(norm, GraphNorm) else norm(nodes)))
        ends = self.of_source(nodes).index_select(0, source) + self.of_target(nodes).index_select(0, target)
        return nodes, self.out(functional.silu(self.own(edges) + ends))


class NgGnn(WeightModel):
    def __init__(self, settings: NgGnnSettings, zoo: ZooInfo) -> None:
        super().__init__()
        width = settings.width
        self.embedding, self.degrees = Embedding(settings, zoo, width), Standardise(1)
        self.layers = nn.ModuleList(Messages(width) for _ in range(settings.depth))
        self.between = nn.ModuleList(Between(settings) for _ in range(settings.depth - 1))
        head = mlp(zoo.architecture.outputs * width, width, width, zoo.targets)
        self.head = with_batch_norm(head, settings.head_norm)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        graph, nodes, edges, *ends = self.embedding(networks)
        degree = graph.to_device(np.bincount(ends[1], minlength=len(nodes))[:, None]).to(graph.biases.dtype)
        self.degrees(degree.log1p())  # only so that it learns their mean over the train split
        gain = degree.log1p() / self.degrees.mean.clamp(min=np.log(2) / 2)
        edges, (source, target) = edges[:-1], map(graph.to_device, ends)
        for layer, between in zip(self.layers, [*self.between, None], strict=True):
            nodes = layer(nodes, edges, source, target, degree, gain)
            if between:
                nodes, edges = between(graph, nodes, edges, source, target)
        return graph.at_level(nodes, self.embedding.graphs.top)
