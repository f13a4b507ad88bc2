"""NG-T (Kofinas et al., 2024): a relational transformer over all pairs of a neural graph's nodes.

Nodes are (B, V, d) and pairs (B, V, V, e), where pair (i, j) holds the edge from j to i.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.kernels.dropout import Dropout
from hiddenprobe.methods.layers import masked_softmax, mlp
from hiddenprobe.methods.weights.inputs import with_batch_norm
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.neural_graph.embedding import Embedding
from hiddenprobe.methods.weights.neural_graph.settings import NgTSettings
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class Residuals(nn.Module):
    """Two post-norm residual connections: of a given update, and then of an MLP."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second, self.drop = nn.LayerNorm(width), nn.LayerNorm(width), Dropout(dropout)
        self.feed = mlp(width, inner, width, activation=nn.GELU)

    def forward(self, states: Tensor, update: Tensor) -> Tensor:
        states = self.first(states + self.drop(update))
        return self.second(states + self.drop(self.feed(states)))


class NodeUpdate(nn.Module):
    def __init__(self, settings: NgTSettings) -> None:
        super().__init__()
        self.heads, inner = settings.heads, settings.attention_width
        self.of_nodes = nn.Linear(settings.width, 3 * inner, bias=False)
        self.of_pairs = nn.ModuleList(nn.Linear(settings.edge_width, inner, bias=False) for _ in range(4))
        self.out = nn.Linear(inner, settings.width)
        self.add = Residuals(settings.width, settings.node_inner, settings.dropout)

    def forward(self, nodes: Tensor, pairs: Tensor, present: Tensor) -> Tensor:
        query, key, value = self.of_nodes(nodes).chunk(3, 2)
        to_query, to_key, gate, to_value = (layer(pairs) for layer in self.of_pairs)
        products = (query[:, :, None] + to_query) * (key[:, None] + to_key)
        # Sums over a head's few channels, and copies to them, are far quicker as products with a matrix.
        identity = torch.eye(self.heads, dtype=nodes.dtype, device=nodes.device)
        heads = identity.repeat_interleave(query.shape[2] // self.heads, 0)
        scores = products @ (heads * query.shape[2] ** -0.5)
        weights = masked_softmax(scores, present[:, None, :, None], dim=2)
        attended = ((weights @ heads.T) * torch.addcmul(to_value, value[:, None], gate)).sum(2)
        return self.add(nodes, self.out(attended))


class PairUpdate(nn.Module):
    def __init__(self, settings: NgTSettings) -> None:
        super().__init__()
        width, inner = settings.edge_width, settings.edge_inner
        self.both, self.out = nn.Linear(2 * width, inner), nn.Linear(inner, width)
        self.of_target, self.of_source = nn.Linear(settings.width, inner), nn.Linear(settings.width, inner)
        self.add = Residuals(width, inner, settings.dropout)

    def forward(self, nodes: Tensor, pairs: Tensor) -> Tensor:
        mixed = self.both(torch.cat([pairs, pairs.transpose(1, 2)], 3))
        mixed = mixed + self.of_target(nodes)[:, :, None] + self.of_source(nodes)[:, None]
        return self.add(pairs, self.out(functional.gelu(mixed)))


class NgT(WeightModel):
    def __init__(self, settings: NgTSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.embedding, self.inner = Embedding(settings, zoo, settings.edge_width), settings.attention_width
        self.nodes = nn.ModuleList(NodeUpdate(settings) for _ in range(settings.depth))
        self.pairs = nn.ModuleList(PairUpdate(settings) for _ in range(settings.depth - 1))
        head = mlp(zoo.architecture.outputs * settings.width, settings.head_width, zoo.targets)
        self.head = with_batch_norm(head, settings.head_norm)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        graph, nodes, edges, source, target = self.embedding(networks)
        batch, max_nodes = len(networks), graph.sizes.max()
        present = np.arange(max_nodes) < graph.sizes[:, None]
        node_rows = np.flatnonzero(present)
        dense = nodes.new_zeros(present.size, nodes.shape[1]).index_copy(0, graph.to_device(node_rows), nodes)
        # Added, because a residual connection may join two nodes that a weight also does.
        pair_rows = graph.to_device(node_rows[target] * max_nodes + node_rows[source] % max_nodes)
        pairs = edges[-1].repeat(present.size * max_nodes, 1).index_add(0, pair_rows, edges[:-1] - edges[-1])
        dense, pairs = dense.view(batch, max_nodes, -1), pairs.view(batch, max_nodes, max_nodes, -1)
        elements_per_network = int(max_nodes**2 * self.inner * 2)
        (dense,) = in_chunks(self._layers, elements_per_network, dense, pairs, graph.to_device(present))
        return graph.at_level(dense.flatten(0, 1)[graph.to_device(node_rows)], self.embedding.graphs.top)

    def _layers(self, nodes: Tensor, pairs: Tensor, present: Tensor) -> list[Tensor]:
        for node_update, pair_update in zip(self.nodes, [*self.pairs, None], strict=True):
            nodes = node_update(nodes, pairs, present)
            pairs = pair_update(nodes, pairs) if pair_update else pairs
        return [nodes]
