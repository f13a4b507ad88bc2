"""Stacks of plain multi-head attention, with no residuals, norms or feed-forward layers.

A probe is (tokens, d). Only the products of queries with keys, and of values with outputs, can be recovered,
and those only up to the order of the heads. So recovered layers are compared as functions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hiddenprobe.core.errors import InputError, described
from hiddenprobe.recovery.arguments import Array, Count, Seed, checked
from hiddenprobe.recovery.solving import RecoveryError, least_squares, matrix

TOLERANCE = 1e-6  # of Algorithm 2


class AttentionLayer(NamedTuple):
    """The sum over heads of softmax(P scores Pᵀ) P values. Both are (heads, d, d)."""

    scores: Tensor
    values: Tensor

    def __call__(self, tokens: Tensor, present: Tensor | None = None) -> Tensor:
        logits = tokens @ self.scores @ tokens.T
        weights = (logits if present is None else logits.masked_fill(~present, -torch.inf)).softmax(-1)
        return (weights @ tokens @ self.values).sum(0)


@dataclass(frozen=True)
class AttentionRecovery:
    layers: list[AttentionLayer]
    # On the probes, as a share of the targets' norm: one for each layer, or one for a fit to the outputs.
    residuals: list[float]

    def __call__(self, tokens: Tensor) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens)
        return tokens


@checked
def recover_head(oracle: Callable[[Tensor], Array], width: Count) -> AttentionLayer:
    """One head with an invertible value matrix, from `width` + 1 calls of `oracle` (the paper's Algorithm 2).

    A lone token attends only to itself, which gives the values. They then turn the answer to a zero token
    and the unit tokens into attention weights, whose ratios to the zero token's are the scores' exponentials.
    """
    units = torch.eye(width, dtype=torch.float64)
    probe = torch.cat([torch.zeros_like(units[:1]), units])
    try:
        answers = [oracle(query) for query in (*units.split(1), probe)]
    except Exception as error:
        raise InputError(
            f"the oracle fails on float64 tokens of width {width} ({described(error)})."
        ) from error
    *rows, answer = (matrix(each, "the oracle's answer") for each in answers)
    values = torch.cat(rows)
    if values.shape != units.shape or answer.shape != probe.shape:
        raise InputError(f"the oracle must answer (tokens, {width}) with the same shape.")
    rounding = torch.finfo(torch.float64).eps * float(torch.linalg.cond(values))
    if not rounding < TOLERANCE:
        raise RecoveryError(
            "the value matrix is singular, so the outputs hide part of the attention weights."
        )
    weights = torch.linalg.solve(values, answer, left=False)
    weights = torch.cat([1 - weights.sum(1, keepdim=True), weights], 1)
    if (weights[0] - 1 / (width + 1)).abs().max() > TOLERANCE:
        raise RecoveryError(
            "this is no plain attention head: a zero token should attend to all tokens alike."
        )
    if rounding > TOLERANCE * weights.min():
        raise RecoveryError("the softmax is saturated: some attention weights are lost in rounding.")
    return AttentionLayer((weights[1:, 1:] / weights[1:, :1]).log()[None], values[None])


@checked
def attention_bank(width: Count, heads: int, seed: Seed = 0) -> list[Tensor]:
    """The width (2 heads + 1) + 1 random probes of Theorem 5, for the most `heads` that a layer has."""
    _check_heads(width, [heads])
    lengths = [1] * width + [3] * (width * (heads + 1) + 1) + [width // heads + 1] * (width * (heads - 1))
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(length, width, dtype=torch.float64, generator=generator) for length in lengths]


@checked
def recover_attention(
    probes: list[Array],
    responses: list[list[Array]],
    heads: int | list[int],
    *,
    restarts: Count = 32,
    seed: Seed = 0,
) -> AttentionRecovery:
    """Fit each layer from its recorded inputs to its recorded outputs (the paper's Algorithm 3).

    `responses` has each layer's answer to each probe. The search can miss, so look at the residuals: one near
    1e-12 has converged.
    """
    counts = [heads] * len(responses) if isinstance(heads, int) else heads
    if len(counts) != len(responses):
        raise InputError(f"give one number of heads, or one for each of the {len(responses)} layers.")
    fits = [
        fit_attention_outputs(inputs, targets, [count], restarts=restarts, seed=seed)
        for inputs, targets, count in zip([probes, *responses], responses, counts, strict=False)
    ]
    return AttentionRecovery([fit.layers[0] for fit in fits], [fit.residuals[0] for fit in fits])


@checked
def fit_attention_outputs(
    probes: list[Array],
    outputs: list[Array],
    heads: list[int],
    *,
    restarts: Count = 32,
    seed: Seed = 0,
) -> AttentionRecovery:
    """Fit a whole stack, with `heads` in each layer, to its outputs alone."""
    inputs, targets = ([matrix(each, "a probe or an answer") for each in own] for own in (probes, outputs))
    if [each.shape for each in inputs] != [each.shape for each in targets] or len(
        {each.shape[1] for each in inputs}
    ) != 1:
        raise InputError("give probes of one width, and for each an answer of its own shape.")
    _check_heads(width := inputs[0].shape[1], heads)
    present = pad_sequence([torch.ones(len(each), dtype=torch.bool) for each in inputs], batch_first=True)

    def run(parameters: Tensor, tokens: Tensor, own: Tensor) -> Tensor:
        for layer in layers_of(parameters, width, heads):
            tokens = layer(tokens, own)
        return tokens * own[:, None]

    padded, wanted = (pad_sequence(each, batch_first=True) for each in (inputs, targets))
    parameters, residual = least_squares(
        run, 4 * width**2 * len(heads), [padded, present], wanted, restarts, seed, width**-0.5
    )
    return AttentionRecovery(layers_of(parameters, width, heads), [residual])


def layers_of(parameters: Tensor, width: int, heads: Sequence[int]) -> list[AttentionLayer]:
    """From 4 d d numbers a layer: each head's query, key, value and output, of d / heads columns each."""
    factors = (
        own.view(4, count, width, -1) for own, count in zip(parameters.chunk(len(heads)), heads, strict=True)
    )
    return [AttentionLayer(q @ k.mT * q.shape[-1] ** -0.5, v @ o.mT) for q, k, v, o in factors]


def _check_heads(width: int, heads: Sequence[int]) -> None:
    if not heads or any(count < 1 or width % count for count in heads):
        raise InputError(f"every layer's number of heads must divide the width, {width}.")
