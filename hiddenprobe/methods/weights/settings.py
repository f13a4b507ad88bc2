"""Settings of the methods that read weights.

A class's defaults are the published ones for INRs, or for its only family. `published_on` holds those for
"cnn" and "transformer" zoos, and under "mixed" those for CNNs of mixed architectures. Of several bases,
the first gives the defaults.
"""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.methods.settings import Dropout, MethodSettings, Small
from hiddenprobe.methods.train_settings import Loss, Schedule, TrainSettings
from hiddenprobe.zoo.properties import SCALE, SIGN, ZooProperties

Share = Annotated[float, Field(gt=0, le=1)]
Channels = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
HOME = "hiddenprobe.methods.weights"
LAYERED: tuple[str, ...] = ("mlp", "cnn")

# What every small size trains with, and the settings that NFN's paper has for CNN zoos.
QUICK = Small(
    epochs=20, batch_size=32, lr=2e-3, schedule="cosine", warmup_steps=20, weight_decay=0.01, clip=1.0
)
AS_NFN = Small(epochs=50, steps=None, batch_size=8, lr=1e-3, warmup_steps=0)


class _OnWeights(MethodSettings):
    epochs: PositiveInt | None = 50
    batch_size: PositiveInt = 8
    lr: PositiveFloat = 1e-3
    schedule: Schedule = "constant"
    loss: Loss = "bce"


class _Pooling(_OnWeights):
    head_norm: bool = False  # a BatchNorm before the head, which lets a short fit learn; not as published


NORMED = QUICK | Small(head_norm=True)


class _Padding(MethodSettings):
    """It pads mixed architectures with zeros, which takes layers that can be matched up."""

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (
            None if zoo.uniform or zoo.family in LAYERED else "models of several shapes"
        )


class _OneShape(_OnWeights):
    families: ClassVar[tuple[str, ...]] = LAYERED

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.uniform else "a zoo of mixed architectures")


class _Rescaling(_OneShape):
    symmetry = "neuron order, scale or sign"

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        odd = [own for own in zoo.activations if not (set(own) <= SCALE or set(own) <= SIGN)]
        reason = (
            f"networks with {' and '.join(odd[0])}, which allow no one change of scale or sign"
            if odd
            else None
        )
        return super().unsupported_reason(zoo) or reason


class Augmented(_OnWeights):
    # Of training networks: shift, turn and zoom an INR's picture; add noise, in deviations; drop entries.
    move_inputs: bool = True
    noise: NonNegativeFloat = 0.1
    entry_dropout: Dropout = 0.01

    weight_decay: NonNegativeFloat = 5e-4
    amsgrad: bool = True


UNDISTURBED = Small(move_inputs=False, noise=0.0, entry_dropout=0.0)
ON_TRANSFORMERS = Small(epochs=100, batch_size=16, schedule="cosine", warmup_share=0.1, min_lr=1e-5)


class FlatSettings(_OnWeights, _Padding):
    """An MLP on all the weights, end to end."""

    model, paper_name, source, symmetry = f"{HOME}.flat:Flat", "MLP", "Navon et al., 2023", "none"
    published_on: ClassVar = {
        "mlp": Small(
            width=32, depth=5, batch_norm=True, epochs=100, batch_size=512, lr=5e-3, weight_decay=5e-4
        ),
        "transformer": ON_TRANSFORMERS | Small(width=50),
    }
    small = QUICK | Small(width=32, depth=2, lr=1e-3)

    width: PositiveInt = 1000
    depth: PositiveInt = 2  # hidden layers; a transformer's branches have their own
    batch_norm: bool = False


class StatNNSettings(_OnWeights):
    """StatNN: an MLP on seven statistics of each weight tensor."""

    model, paper_name, source = f"{HOME}.statnn:StatNN", "StatNN", "Unterthiner et al., 2020"
    symmetry = "neuron order"
    published_on: ClassVar = {"transformer": ON_TRANSFORMERS | Small(width=256)}
    small = Small(width=128, batch_size=32)

    width: PositiveInt = 1000


class TreeSettings(_Padding):
    model, symmetry = f"{HOME}.trees:Trees", "none; on statistics, neuron order"
    ignored_fields = frozenset(TrainSettings.model_fields)
    learner: ClassVar[str]
    paper_grid: ClassVar = {"rate": [0.03, 0.1, 0.3], "depth": [4, 7, 10], "least_rows": [5, 20, 50]}
    small = Small(rounds=100, leaves=16, least_rows=5, least_gain=0.0, bins=32, column_share=0.3, patience=20)

    features: Literal["weights", "statistics"] = "weights"
    rounds: PositiveInt = 1000
    patience: PositiveInt = 50  # rounds without a gain on validation
    rate: Share = 0.1
    depth: int = Field(10, ge=1, le=64)
    leaves: int = Field(256, ge=2, le=2**17)
    least_rows: PositiveInt = 50  # in a leaf
    least_gain: NonNegativeFloat = 0.01
    row_share: Share = 1.0
    column_share: Share = 0.8
    l1: NonNegativeFloat = 0.1
    l2: NonNegativeFloat = 0.2
    bins: int = Field(255, ge=2, le=2**16)

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return None if self.features == "statistics" else super().unsupported_reason(zoo)

    def quoted_as(self) -> str | None:
        return self.paper_name if self.features == "weights" else None


class LightGbmSettings(TreeSettings):
    """LightGBM's boosted trees, on raw weights or on StatNN's statistics."""

    learner, paper_name, source = "lightgbm", "LightGBM", "Ke et al., 2017"


class ForestSettings(TreeSettings):
    """A random forest, grown by LightGBM, on raw weights or on StatNN's statistics."""

    learner, paper_name, source = "forest", "Random Forest", "Breiman, 2001"
    paper_grid: ClassVar = {"column_share": [0.1, 0.3, 0.8], "depth": [4, 7, 10], "least_rows": [5, 20, 50]}

    row_share: float = Field(0.8, gt=0, lt=1)


class XgBoostSettings(TreeSettings):
    """XGBoost's boosted trees, on raw weights or on StatNN's statistics."""

    learner, paper_name, source = "xgboost", "XGBoost", "Chen and Guestrin, 2016"
    library = ("xgboost", "xgboost")
    small = TreeSettings.small | Small(rounds=50, rate=0.2, least_rows=2)

    rounds: PositiveInt = 50
    leaves: int = Field(1024, ge=2, le=2**17)
    least_gain: NonNegativeFloat = 0.0
    row_share: Share = 0.8
    l1: NonNegativeFloat = 0.02
    l2: NonNegativeFloat = 0.01
    bins: int = Field(256, ge=2, le=2**16)


class DwsSettings(Augmented, _OneShape):
    """DWSNets: equivariant maps between every pair of an MLP's tensors."""

    model, paper_name, source, symmetry = f"{HOME}.dws:Dws", "DWS", "Navon et al., 2023", "neuron order"
    families = ("mlp",)
    small = QUICK | UNDISTURBED | Small(width=16, depth=3, heads=2, lr=5e-3)

    width: PositiveInt = 32
    depth: PositiveInt = 5
    heads: PositiveInt = 8
    set_layer: Literal["attention", "linear"] = "attention"

    epochs: PositiveInt | None = 100
    batch_size: PositiveInt = 512
    lr: PositiveFloat = 5e-3

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.depth > 1 else "networks of one hidden layer")


class _AsNfn(_OneShape):
    epochs: PositiveInt | None = None
    steps: PositiveInt | None = 200_000
    batch_size: PositiveInt = 32
    lr: PositiveFloat = 1e-4
    warmup_steps: NonNegativeInt = 10_000


class NfnSettings(_AsNfn, _Pooling):
    """NFN with NP layers, which treat inputs and outputs as they do hidden neurons."""

    model, paper_name, source, symmetry = f"{HOME}.nfn:Nfn", "NFN-NP", "Zhou et al., 2023a", "neuron order"
    hidden_only: ClassVar[bool] = False
    published_on: ClassVar = {
        "cnn": AS_NFN
        | Small(channels=(16, 16, 5), waves=0, dropout=0.0, standardise=True, positions="learned")
    }
    small = NORMED | Small(channels=(16, 16, 16), waves=0, width=128, dropout=0.0, standardise=True)
    small_on: ClassVar = {"cnn": Small(channels=(8, 8, 4))}

    channels: Channels = (512, 512, 512)
    waves: NonNegativeInt = 128  # of the Fourier features of each entry; 0 for none
    wave_scale: PositiveFloat = 10
    width: PositiveInt = 1000
    dropout: Dropout = 0.5
    standardise: bool = False
    # How NP layers tell inputs and outputs apart.
    positions: Literal["waves", "learned"] = "waves"


class HnpSettings(NfnSettings):
    """NFN with HNP layers, in which only hidden neurons have no order."""

    paper_name, hidden_only = "NFN-HNP", True
    published_on: ClassVar = {"cnn": NfnSettings.published_on["cnn"] | Small(standardise=False)}


class NftSettings(_AsNfn):
    """NFT: attention among the rows and columns of the weights."""

    model, paper_name, source, symmetry = f"{HOME}.nft:Nft", "NFT", "Zhou et al., 2023b", "neuron order"
    published_on: ClassVar = {"cnn": AS_NFN | Small(lr=1e-4, weight_decay=0.01)}
    small = QUICK | Small(
        width=16, depth=1, heads=2, wave_scale=0.2, standardise=True, dropout=0.0,
        pretraining=0.6, side=12, classifier_width=64, classifier_depth=1,
    )  # fmt: skip

    width: int = Field(256, ge=2, multiple_of=2)
    depth: PositiveInt = 6
    heads: PositiveInt = 4
    wave_scale: PositiveFloat = 3
    standardise: bool = False
    dropout: Dropout = 0.1
    # For INRs: the share of the steps that teach the encoder to redraw pictures of `side` pixels. At 0, and
    # for other networks, a linear head on the latents trains with the encoder.
    pretraining: float = Field(0.7, ge=0, lt=1)
    side: PositiveInt = 28
    classifier_width: PositiveInt = 512
    classifier_depth: PositiveInt = 12

    steps: PositiveInt | None = 286_000
    batch_size: PositiveInt = 64
    weight_decay: NonNegativeFloat = 0.01

    @model_validator(mode="after")
    def _heads_divide_the_classifier(self) -> Self:
        if self.classifier_width % self.heads:
            raise ValueError(f"classifier_width must be a multiple of heads ({self.heads}).")
        return self


class NeuralGraphSettings(Augmented, _Pooling):
    families, source, symmetry = LAYERED, "Kofinas et al., 2024", "neuron order"

    width: PositiveInt = 32
    depth: PositiveInt = 4
    waves: PositiveInt = 128
    wave_scale: PositiveFloat = 3
    reverse_edges: bool = True
    dense_apart: bool = False  # whether the head's weights have an embedding of their own
    probe_features: int = Field(0, ge=0, le=4096)  # learned inputs, whose activations join the nodes
    dropout: Dropout = 0.2

    epochs: PositiveInt | None = 200
    batch_size: PositiveInt = 128
    warmup_steps: NonNegativeInt = 1000
    clip: PositiveFloat | None = 10.0

    def quoted_as(self) -> str | None:
        return f"Neural Graphs ({self.probe_features} probes)" if self.probe_features else self.paper_name


_GRAPH_ON_CNNS = Small(epochs=300, warmup_steps=0, move_inputs=False, reverse_edges=False, dropout=0.0)
_GRAPH_ON_MIXED = UNDISTURBED | Small(epochs=20, loss="bce", dense_apart=False)
_SMALL_GRAPH = (
    NORMED
    | UNDISTURBED
    | Small(waves=8, wave_scale=0.05, reverse_edges=False, dropout=0.0, batch_size=16, lr=5e-3)
)


class NgGnnSettings(NeuralGraphSettings):
    """NG-GNN: message passing on the graph of neurons and weights."""

    model, paper_name = f"{HOME}.ng_gnn:NgGnn", "NG-GNN"
    published_on: ClassVar = {
        "cnn": _GRAPH_ON_CNNS | Small(width=256, dense_apart=True, loss="sigmoid-mse"),
        "mixed": _GRAPH_ON_MIXED | Small(width=64),
    }
    small = _SMALL_GRAPH | Small(width=16, depth=3)


class NgTSettings(NeuralGraphSettings):
    """NG-T: a relational transformer on the graph of neurons and weights."""

    model, paper_name, split_by_heads = f"{HOME}.ng_t:NgT", "NG-T", "attention_width"
    published_on: ClassVar = {
        "cnn": _GRAPH_ON_CNNS
        | Small(
            width=128,
            edge_width=64,
            attention_width=256,
            node_inner=256,
            edge_inner=128,
            head_width=256,
            batch_size=192,
        ),
        "mixed": _GRAPH_ON_MIXED
        | Small(width=32, edge_width=16, attention_width=32, node_inner=64, edge_inner=64, head_width=64)
        | Small(depth=3, heads=4, dropout=0.2, batch_size=128),
    }
    small = _SMALL_GRAPH | Small(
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
    edge_width: PositiveInt = 32
    attention_width: PositiveInt = 128
    node_inner: PositiveInt = 128
    edge_inner: PositiveInt = 64
    head_width: PositiveInt = 128
    heads: PositiveInt = 8
    wave_scale: PositiveFloat = 1
    reverse_edges: bool = False


class ScaleGmnSettings(_Rescaling):
    """ScaleGMN: message passing that respects a neuron's scale or sign."""

    model, paper_name, source = f"{HOME}.scalegmn:ScaleGmn", "ScaleGMN", "Kalogeropoulos et al., 2024"
    backward: ClassVar[bool] = False
    published_on: ClassVar = {
        "cnn": Small(skips=False, edge_positions=False, batch_size=64, weight_decay=1e-3, loss="sigmoid-mse")
    }
    small = QUICK | Small(
        width=16, inner=16, depth=3, dropout=0.0, symmetrised=False, full_readout=True, skips=True
    )

    width: PositiveInt = 128
    inner: PositiveInt = 128  # of every MLP
    depth: PositiveInt = 4
    symmetrised: bool = True  # a sign is removed by an MLP on both signs, rather than by the absolute value
    skips: bool = True
    edge_positions: bool = True
    full_readout: bool = False  # whether it also reads the hidden and the input nodes
    dropout: Dropout = 0.2

    epochs: PositiveInt | None = 200
    batch_size: PositiveInt = 128
    weight_decay: NonNegativeFloat = 0.01
    warmup_steps: NonNegativeInt = 1000
    clip: PositiveFloat | None = 10.0


class ScaleGmnBSettings(ScaleGmnSettings):
    """ScaleGMN-B: ScaleGMN with messages along reversed edges too."""

    paper_name, backward = "ScaleGMN-B", True
    published_on: ClassVar = {
        "cnn": ScaleGmnSettings.published_on["cnn"] | Small(depth=5, skips=True, dropout=0.1, epochs=250)
    }
    small = ScaleGmnSettings.small | Small(depth=2)


class MonomialSettings(_AsNfn, _Rescaling, _Pooling):
    """Monomial-NFN: linear layers that respect a neuron's scale or sign."""

    model, paper_name, source = f"{HOME}.monomial:Monomial", "Monomial-NFN", "Tran et al., 2024"
    published_on: ClassVar = {"cnn": AS_NFN}
    small = NORMED | Small(channels=(8, 8, 5), width=128, np_channels=(16, 16, 16), np_width=128)

    channels: Channels = (16, 16, 5)
    width: PositiveInt = 200
    # Sine networks end in one channel, which an NP network of these sizes reads.
    np_channels: Channels = (256, 256, 256)
    np_width: PositiveInt = 1000


class MagepSettings(_AsNfn, _Rescaling):
    """MAGEP-NFN: Monomial-NFN's layers, on products of the weights too."""

    model, paper_name, source = f"{HOME}.magep:Magep", "MAGEP-NFN", "Vo et al., 2025"
    symmetry = "neuron order; without Fourier features, scale or sign"
    published_on: ClassVar = {"cnn": AS_NFN | Small(waves=0)}
    small = QUICK | Small(channels=8, depth=1, waves=0, width=128, dropout=0.0)

    channels: PositiveInt = 64
    depth: NonNegativeInt = 3
    waves: NonNegativeInt = 128
    wave_scale: PositiveFloat = 3
    width: PositiveInt = 1000
    dropout: Dropout = 0.1

    warmup_steps: NonNegativeInt = 20_000


class DngSettings(_Pooling):
    """DNG-Encoder: a recurrent sweep over the graph of neurons, from inputs to outputs."""

    model, paper_name, source, symmetry = f"{HOME}.dng:Dng", "DNG-Encoder", "Wu et al., 2026", "neuron order"
    families = LAYERED
    published_on: ClassVar = {
        "mixed": Small(waves=64, width=64, head_channels=16, head_width=256, dropout=0.2)
        | Small(epochs=50, weight_decay=5e-4, clip=10.0)
    }
    small = NORMED | Small(
        waves=4, wave_scale=0.1, standardise=True, width=32, head_channels=4, head_width=64, dropout=0.0
    )

    waves: PositiveInt = 128
    wave_scale: PositiveFloat = 1
    standardise: bool = False
    width: PositiveInt = 128  # of a node's state
    head_channels: PositiveInt = 32  # for each position of a kernel
    head_width: PositiveInt = 1024
    dropout: Dropout = 0.0

    epochs: PositiveInt | None = 200
    batch_size: PositiveInt = 128


class TransformerNfnSettings(_OneShape):
    """Transformer-NFN: layers that respect the order and the bases of attention heads."""

    model, paper_name, source = (
        f"{HOME}.transformer_nfn:TransformerNfn",
        "Transformer-NFN",
        "Tran et al., 2025",
    )
    families, symmetry = ("transformer",), "head order and bases, unit order"
    published_on: ClassVar = {"transformer": ON_TRANSFORMERS}
    small = QUICK | Small(channels=2, lr=1e-3, batch_size=16, warmup_share=0.0)

    channels: PositiveInt = 10
    width: PositiveInt = 10


class ProbeXSettings(_Padding):
    """ProbeX: learned vectors probe one weight matrix."""

    model, source, symmetry = f"{HOME}.probex:ProbeX", "Horwitz et al., 2025", "none"
    small = QUICK | Small(vectors=16, projection=16, width=32)

    layer: int = -1  # among the tensors with two axes or more, from 0, or from -1 for the last
    vectors: PositiveInt = 128
    projection: PositiveInt = 128
    width: PositiveInt = 512

    batch_size: PositiveInt = 128
    weight_decay: NonNegativeFloat = 1e-5
    schedule: Schedule = "constant"


class MvProbeSettings(ProbeXSettings):
    """MVProbe: ProbeX on a matrix, its transpose and both Gram matrices."""

    model, source = f"{HOME}.probex:MvProbe", "Heo et al., 2026"
