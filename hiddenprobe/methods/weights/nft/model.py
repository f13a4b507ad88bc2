"""Neural functional transformers (Zhou et al., 2023): attention among the rows and columns of weights.

On INRs it trains in two stages. The encoder first learns latents from which a decoder redraws the picture,
patch by patch. It is then frozen, and a transformer classifies the latents.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.kernels.dropout import Dropout
from hiddenprobe.methods.layers import Block, embedding, first_token_after, mlp
from hiddenprobe.methods.weights.inputs import FourierFeatures
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.nft.settings import NftSettings
from hiddenprobe.methods.weights.space import Space, Spaces
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.zoo.info import ZooInfo

GRID = 4  # patches along a side, each with a latent
DRAWN_WIDTH, DRAWN_FREQUENCY = 32, 30  # of the SIREN that draws a patch


def _attend(members: Tensor, heads: int) -> Tensor:
    """Map (B, members, neurons, 3 d) to (B, members, neurons, d). A member attends as one vector."""
    query, key, value = members.unflatten(3, (3, heads, -1)).permute(3, 0, 4, 1, 2, 5).flatten(4)
    attended = functional.scaled_dot_product_attention(query, key, value)
    return attended.unflatten(3, (members.shape[2], -1)).permute(0, 2, 3, 1, 4).flatten(3)


class WeightBlock(nn.Module):
    """A transformer block over tensors. It holds a bias as a weight with one input, (B, J, 1, d)."""

    def __init__(self, count: int, settings: NftSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 * count))
        self.qkv = nn.Linear(width, 3 * width)
        self.feeds = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), mlp(width, 4 * width, width, activation=nn.GELU))
            for _ in range(2 * count)
        )
        self.drop = Dropout(settings.dropout)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        count = len(tensors) // 2
        mapped = [self.qkv(norm(tensor)) for norm, tensor in zip(self.norms, tensors, strict=True)]
        means = torch.stack([tensor.mean((1, 2)) for tensor in mapped], 1)[:, :, None]
        attended = list(_attend(means, self.heads)[:, :, None].unbind(1))
        for layer in range(count + 1):
            # The neurons of a layer index the columns of what enters it, and the rows of what leaves it.
            sides = {layer - 1: (1, 2), count + layer - 1: (1, 2)} if layer else {}
            if layer < count:
                sides[layer] = (1, 1)
            members = [mapped[index].transpose(*axes) for index, axes in sides.items()]
            sizes = [tensor.shape[1] for tensor in members]
            parts = _attend(torch.cat(members, 1), self.heads).split(sizes, 1)
            for (index, axes), part in zip(sides.items(), parts, strict=True):
                attended[index] = attended[index] + part.transpose(*axes)
        tensors = [tensor + self.drop(update) for tensor, update in zip(tensors, attended, strict=True)]
        return [tensor + self.drop(feed(tensor)) for tensor, feed in zip(tensors, self.feeds, strict=True)]


class Latents(nn.Module):
    """Learned queries that attend to all entries, with one head, and pass a gated feed-forward layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(GRID**2, width))
        self.query_norm, self.entry_norm, self.feed_norm = (nn.LayerNorm(width) for _ in range(3))
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.widen = nn.Linear(width, 8 * width)
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, entries: Tensor) -> Tensor:
        # Keys and values are linear, so they are applied to the few queries and not to the many entries.
        entries = self.entry_norm(entries)
        directions = self.query(self.query_norm(self.queries)) @ self.key.weight
        weights = (directions @ entries.mT * entries.shape[2] ** -0.5).softmax(2)
        latents = self.queries + self.out(self.value(weights @ entries))
        values, gates = self.widen(self.feed_norm(latents)).chunk(2, 2)
        return latents + self.narrow(values * functional.gelu(gates))


class Encoder(nn.Module):
    def __init__(self, settings: NftSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.spaces, width = Spaces(zoo, settings.standardise), settings.width
        kernels, widths = self.spaces.kernels, self.spaces.widths
        self.fourier = FourierFeatures(1, width // 2, settings.wave_scale)
        self.folds = nn.ModuleList(
            nn.Linear(positions * width, width) if positions > 1 else nn.Identity() for positions in kernels
        )
        self.kinds = embedding(2 * len(kernels), width)
        self.inputs, self.outputs = embedding(widths[0], width), embedding(widths[-1], 1, width)
        self.blocks = nn.Sequential(*(WeightBlock(len(kernels), settings) for _ in range(settings.depth)))
        self.latents = Latents(width)

    def forward(self, networks: NetworkBatch) -> Tensor:
        space: Space = self.spaces.by_entry(self.spaces(networks), self.fourier)
        weights = [fold(tensor) for fold, tensor in zip(self.folds, space.weights, strict=True)]
        tensors = [*weights, *(tensor[:, :, None] for tensor in space.biases)]
        codes = list(self.kinds)
        for index, position_code in ((0, self.inputs), (len(weights) - 1, self.outputs), (-1, self.outputs)):
            codes[index] = codes[index] + position_code
        tensors = self.blocks([tensor + code for tensor, code in zip(tensors, codes, strict=True)])
        return self.latents(torch.cat([tensor.flatten(1, 2) for tensor in tensors], 1))


class Decoder(nn.Module):
    """A hypernetwork that turns each latent into the weights of a SIREN, which draws one patch."""

    points: Tensor

    def __init__(self, width: int, side: int, outputs: int) -> None:
        super().__init__()
        axis = torch.linspace(-1, 1, GRID * math.ceil(side / GRID)).view(GRID, -1)
        points = torch.stack([torch.cartesian_prod(down, across) for down in axis for across in axis])
        self.register_buffer("points", points, persistent=False)
        # Each layer's last row is its bias.
        self.shapes = [(3, DRAWN_WIDTH), (DRAWN_WIDTH + 1, DRAWN_WIDTH), (DRAWN_WIDTH + 1, outputs)]
        self.weights = mlp(width, width, sum(map(math.prod, self.shapes)))
        # It starts near one well-initialised SIREN, whatever the latent.
        bounds = [side / 56, *[math.sqrt(6 / DRAWN_WIDTH) / DRAWN_FREQUENCY] * 2]
        layers = zip(self.shapes, bounds, strict=True)
        start = torch.cat([torch.empty(shape).uniform_(-bound, bound).flatten() for shape, bound in layers])
        self.start = nn.Parameter(start * DRAWN_FREQUENCY)
        self.weights.get_parameter("2.weight").data *= 0.1

    def forward(self, latents: Tensor) -> Tensor:
        """Return (B, patches, pixels, outputs). The frequency is part of the hidden layers' weights."""
        flat = (self.start + self.weights(latents)).split([math.prod(shape) for shape in self.shapes], 2)
        *hidden, last = (chunk.unflatten(2, shape) for chunk, shape in zip(flat, self.shapes, strict=True))
        values = self.points
        for matrix in hidden:
            values = (values @ matrix[:, :, :-1] + matrix[:, :, -1:]).sin()
        return (values @ last[:, :, :-1] + last[:, :, -1:]) / DRAWN_WIDTH**0.5


class Nft(WeightModel):
    def __init__(self, settings: NftSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.encoder, classifier_width = Encoder(settings, zoo), settings.classifier_width
        self.pretraining_fraction = settings.pretraining if zoo.architecture.input_shape == (2,) else 0
        if not self.pretraining_fraction:
            self.head = mlp(GRID**2 * settings.width, zoo.targets)
            return
        self.decoder = Decoder(settings.width, settings.side, zoo.architecture.outputs)
        self.widen = nn.Linear(settings.width, classifier_width)
        self.positions = embedding(GRID**2, classifier_width)
        self.blocks = nn.ModuleList(
            Block(classifier_width, settings.heads, 4 * classifier_width, nn.GELU, settings.dropout)
            for _ in range(settings.classifier_depth)
        )
        self.head = mlp(classifier_width, classifier_width, zoo.targets)

    def pretraining_loss(self, networks: NetworkBatch) -> Tensor:
        picture = trace(networks, {"input": self.decoder.points.flatten(0, 1)}, Capture(layers=())).output
        return functional.mse_loss(self.decoder(self.encoder(networks)).flatten(1, 2), picture)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        if not self.pretraining_fraction:
            return self.encoder(networks).flatten(1)
        self.encoder.eval()
        with torch.no_grad():
            latents = self.encoder(networks)
        return first_token_after(self.blocks, self.widen(latents) + self.positions, None)
