"""Layers that several methods share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.kernels.dropout import Dropout


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    """Return linear layers through `widths`, with the activation between them."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer without a bias, which commutes with rescaling and starts out keeping sizes."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=inputs**-0.5)
    return layer


def dropout_mlp(widths: Sequence[int], rate: float) -> nn.Sequential:
    """Return an MLP with dropout after each ReLU."""
    return mlp(*widths, activation=lambda: nn.Sequential(nn.ReLU(), Dropout(rate)))


def run_head(head: nn.Module, features: Tensor, pre_logits: bool = False) -> Tensor:
    """Apply `head`, or with `pre_logits` all of it but its last linear layer. Sequentials may be nested."""
    if not pre_logits:
        return head(features)
    while isinstance(head, nn.Sequential):
        features, head = head[:-1](features), head[-1]
    return features


class BatchNorm(nn.BatchNorm1d):
    """A BatchNorm over vectors of channels, however many of them lie along the last axis."""

    def forward(self, values: Tensor) -> Tensor:
        rows = values.reshape(-1, self.num_features)
        if len(rows) > 1:
            return super().forward(rows).view(values.shape)
        # An epoch's last batch may be one network, which has no spread of its own.
        return functional.batch_norm(
            rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        ).view(values.shape)


class PerProbeMlp(nn.Module):
    """One hidden ReLU layer on the few numbers of each probe: (B, N, inputs) -> (B, N, outputs)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widen, self.narrow = nn.Linear(inputs, 256), nn.Linear(256, outputs)

    def forward(self, numbers: Tensor) -> Tensor:
        # With the probes innermost, and the bias as one more input, these thin products run far faster.
        columns = functional.pad(numbers.flatten(0, 1).T, (0, 0, 0, 1), value=1).contiguous()
        wide = (torch.cat([self.widen.weight, self.widen.bias[:, None]], 1) @ columns).relu_()
        return (self.narrow.weight @ wide).T.unflatten(0, numbers.shape[:2]) + self.narrow.bias


class Block(nn.Module):
    """A pre-norm transformer block over a set of tokens."""

    def __init__(
        self, width: int, heads: int, inner: int, activation: Callable[[], nn.Module], dropout: float
    ) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, inner), activation(), Dropout(dropout), nn.Linear(inner, width)
        )
        self.drop = Dropout(dropout)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.mix.bias)

    def forward(self, tokens: Tensor, present: Tensor | None = None, keep: int | None = None) -> Tensor:
        """Update the first `keep` of (B, T, width) tokens, attending only to those `present` (B, T)."""
        query, key, value = (
            self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        query, mask = query[:, :, :keep], None if present is None else present[:, None, None]
        rate = self.drop.p if self.training else 0.0
        if rate and tokens.device.type == "cpu":  # where PyTorch has no fused attention with dropout
            scores = self.heads * query.shape[2] * key.shape[2]
            masks = [] if mask is None else [mask]
            (attended,) = in_chunks(self._attend, scores, query, key, value, *masks)
        else:
            attended = functional.scaled_dot_product_attention(query, key, value, mask, rate)
        tokens = tokens[:, :keep] + self.drop(self.mix(attended.transpose(1, 2).flatten(2)))
        return tokens + self.drop(self.feed(self.feed_norm(tokens)))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        scores = scores if mask is None else scores.masked_fill(~mask, -torch.inf)
        return [self.drop(scores.softmax(-1)) @ value]


def first_token_after(blocks: nn.ModuleList, tokens: Tensor, present: Tensor | None) -> Tensor:
    """Return the first token after all `blocks`. The last block skips the others, which nothing reads."""
    for block in blocks[:-1]:
        tokens = block(tokens, present)
    return blocks[-1](tokens, present, keep=1)[:, 0]


def embedding(*shape: int) -> nn.Parameter:
    """Return learned vectors that start small."""
    return nn.Parameter(0.02 * torch.randn(shape))


def masked_softmax(scores: Tensor, present: Tensor | None, dim: int = -1) -> Tensor:
    """Return a softmax over the scores that are `present`. A row with none of them stays finite."""
    if present is not None:
        scores = scores.masked_fill(~present, torch.finfo(scores.dtype).min)
    return scores.softmax(dim)
