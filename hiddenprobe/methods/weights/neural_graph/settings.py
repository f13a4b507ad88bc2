from typing import ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults, DropoutRate
from hiddenprobe.methods.weights.settings import (
    LAYERED_FAMILIES,
    NO_AUGMENTATION,
    SMALL_WITH_HEAD_NORM,
    AugmentationSettings,
    HeadNormSettings,
)


class NeuralGraphSettings(AugmentationSettings, HeadNormSettings):
    """What NG-GNN and NG-T share."""

    families = LAYERED_FAMILIES
    source = "Kofinas et al., 2024"
    symmetry = "neuron order"

    width: PositiveInt = Field(32, description="The width of a node's state.")
    depth: PositiveInt = Field(4, description="The number of layers of message passing or attention.")
    waves: PositiveInt = Field(
        128, description="The number of frequencies in the Fourier features of each weight and bias."
    )
    wave_scale: PositiveFloat = Field(
        3, description="The standard deviation of the Fourier features' frequencies."
    )
    reverse_edges: bool = Field(True, description="Whether each edge is also added in reverse.")
    dense_apart: bool = Field(
        False, description="Whether the weights of a network's last layer have an embedding of their own."
    )
    probe_features: int = Field(
        0, ge=0, le=4096, description="The number of learned inputs, whose activations join the nodes."
    )
    dropout: DropoutRate = Field(0.2, description="The dropout rate between layers.")

    epochs: PositiveInt | None = 200
    batch_size: PositiveInt = 128
    warmup_steps: NonNegativeInt = 1000
    clip: PositiveFloat | None = 10.0

    def quoted_as(self) -> str | None:
        if self.probe_features:
            return f"Neural Graphs ({self.probe_features} probes)"
        return self.paper_name


_GRAPH_ON_CNNS = Defaults(epochs=300, warmup_steps=0, move_inputs=False, reverse_edges=False, dropout=0.0)
_GRAPH_ON_MIXED = NO_AUGMENTATION | Defaults(epochs=20, loss="bce", dense_apart=False)
_SMALL_GRAPH = (
    SMALL_WITH_HEAD_NORM
    | NO_AUGMENTATION
    | Defaults(waves=8, wave_scale=0.05, reverse_edges=False, dropout=0.0, batch_size=16, lr=5e-3)
)


class NgGnnSettings(NeuralGraphSettings):
    """NG-GNN: message passing on the graph of neurons and weights.

    A channel's probe feature is the mean of its feature map. Padded nodes are masked. CNNs have no reversed
    edges. `ng-gnn` has no dropout on Wild Park. At the published size its layer norm spans a network's
    nodes, as the authors' does. All but the dropout holds for `ng-t` too. Both embed ELU and SELU as leaky
    ReLU, and SiLU and softplus as GELU.
    """

    model = "hiddenprobe.methods.weights.neural_graph.ng_gnn:NgGnn"
    paper_name = "NG-GNN"
    published_on: ClassVar = {
        "cnn": _GRAPH_ON_CNNS | Defaults(width=256, dense_apart=True, loss="sigmoid-mse"),
        "mixed": _GRAPH_ON_MIXED | Defaults(width=64),
    }
    small = _SMALL_GRAPH | Defaults(width=16, depth=3, graph_norm=False)

    graph_norm: bool = Field(
        True,
        description="Whether a layer norm takes one mean and deviation over all of a network's nodes and "
        "channels, as in the authors' code, or else one for each node.",
    )


class NgTSettings(NeuralGraphSettings):
    """NG-T: a relational transformer on the graph of neurons and weights."""

    model = "hiddenprobe.methods.weights.neural_graph.ng_t:NgT"
    paper_name = "NG-T"
    split_by_heads = "attention_width"
    published_on: ClassVar = {
        "cnn": _GRAPH_ON_CNNS
        | Defaults(
            width=128,
            edge_width=64,
            attention_width=256,
            node_inner=256,
            edge_inner=128,
            head_width=256,
            batch_size=192,
        ),
        "mixed": _GRAPH_ON_MIXED
        | Defaults(width=32, edge_width=16, attention_width=32, node_inner=64, edge_inner=64, head_width=64)
        | Defaults(depth=3, heads=4, dropout=0.2, batch_size=128),
    }
    small = _SMALL_GRAPH | Defaults(
        width=32,
        edge_width=8,
        attention_width=16,
        node_inner=64,
        edge_inner=8,
        head_width=64,
        depth=2,
        heads=2,
    )

    width: PositiveInt = 64
    edge_width: PositiveInt = Field(32, description="The width of an edge's state.")
    attention_width: PositiveInt = Field(
        128, description="The width of the queries, keys and values of all heads together."
    )
    node_inner: PositiveInt = Field(128, description="The hidden width of the nodes' feed-forward layers.")
    edge_inner: PositiveInt = Field(64, description="The hidden width of the edges' updates.")
    head_width: PositiveInt = Field(128, description="The width of the head's hidden layer.")
    heads: PositiveInt = Field(
        8, description="The number of attention heads, which must divide `attention_width`."
    )
    wave_scale: PositiveFloat = 1
    reverse_edges: bool = False
