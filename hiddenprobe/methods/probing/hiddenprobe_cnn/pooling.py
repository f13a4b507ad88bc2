"""The narrow attention layers and low-rank maps of HiddenProbe's CNN form."""

from torch import Tensor, nn

from hiddenprobe.methods.layers import embedding, masked_softmax


def low_rank(inputs: int, outputs: int, rank: int, between: nn.Module | None = None) -> nn.Sequential:
    down, up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs)
    nn.init.normal_(down.weight, std=inputs**-0.5)
    nn.init.normal_(up.weight, std=(2 / rank) ** 0.5)
    nn.init.zeros_(up.bias)
    return nn.Sequential(down, between or nn.Identity(), up)


class _Head(nn.Module):
    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, rank, bias=False) for _ in range(3))
        self.out = nn.Linear(rank, width)
        self.scale = rank**-0.5
        nn.init.zeros_(self.out.bias)


class Attention(_Head):
    def forward(self, tokens: Tensor, bias: Tensor, present: Tensor) -> Tensor:
        """Attend among (B, T, width) tokens, with a (B, T, T) bias on the scores, to those `present`."""
        scores = self.query(tokens) @ self.key(tokens).mT * self.scale + bias
        return self.out(masked_softmax(scores, present[:, None]) @ self.value(tokens))


class Pool(_Head):
    """Attention with one learned query.

    A token's score is its product with one `direction`, and the values are linear. So tokens are averaged
    first, and `finish` maps only their average.
    """

    def __init__(self, width: int, rank: int) -> None:
        super().__init__(width, rank)
        self.seed = embedding(width)

    def direction(self) -> Tensor:
        return self.query(self.seed) @ self.key.weight * self.scale

    def finish(self, average: Tensor) -> Tensor:
        return self.out(self.value(average))

    def forward(self, tokens: Tensor, present: Tensor | None = None) -> Tensor:
        """Pool (..., T, width) to (..., width)."""
        weights = masked_softmax(tokens @ self.direction(), present)
        return self.finish((weights[..., None, :] @ tokens).squeeze(-2))
