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

from hiddenprobe.core.errors import InputError, describe_error
from hiddenprobe.recovery.arguments import Array, PositiveCount, Seed, checked
from hiddenprobe.recovery.solving import RecoveryError, as_matrix, least_squares

TOLERANCE = 1e-6  # on the attention weights in `recover_head`


class AttentionLayer(NamedTuple):
    """A multi-head attention layer: on tokens P, the sum over heads of softmax(P scores Pᵀ) P values.

    Args:
        scores: The (heads, d, d) products of each head's query and key matrices, with any scaling.
        values: The (heads, d, d) products of each head's value and output matrices.
    """

    scores: Tensor
    values: Tensor

    def __call__(self, tokens: Tensor, present: Tensor | None = None) -> Tensor:
        """Return the layer's (tokens, d) output.

        Args:
            tokens: One (tokens, d) input.
            present: A (tokens,) mask of the tokens that may be attended to. By default all may.
        """
        logits = tokens @ self.scores @ tokens.T
        weights = (logits if present is None else logits.masked_fill(~present, -torch.inf)).softmax(-1)
        return (weights @ tokens @ self.values).sum(0)


@dataclass(frozen=True)
class AttentionRecovery:
    """A recovered stack of attention layers. Calling it on (tokens, d) runs them in turn.

    Args:
        layers: The layers, from the input on.
        residuals: The error on the probes, as a fraction of the targets' norm: one for each layer, or a
            single one for a fit to the outputs.
    """

    layers: list[AttentionLayer]
    residuals: list[float]

    def __call__(self, tokens: Tensor) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens)
        return tokens


@checked
def recover_head(oracle: Callable[[Tensor], Array], width: PositiveCount) -> AttentionLayer:
    """Recover one head with an invertible value matrix from `width` + 1 queries (the paper's Algorithm 2).

    A lone token attends only to itself, which gives the values. They then turn the answer to a zero token
    and the unit tokens into attention weights, whose ratios to the zero token's are the scores' exponentials.

    Args:
        oracle: The head, as a function from float64 (tokens, width) to the same shape.
        width: The size d of a token.

    Returns:
        A layer with that one head.

    Raises:
        RecoveryError: If the values are singular, the softmax is saturated, or it is no plain head.
        InputError: If the oracle fails, or answers in another shape.
    """
    identity = torch.eye(width, dtype=torch.float64)
    probe = torch.cat([torch.zeros_like(identity[:1]), identity])
    try:
        answers = [oracle(query) for query in (*identity.split(1), probe)]
    except Exception as error:
        raise InputError(
            f"the oracle fails on float64 tokens of width {width} ({describe_error(error)})."
        ) from error
    *rows, answer = (as_matrix(answer, "the oracle's answer") for answer in answers)
    values = torch.cat(rows)
    if values.shape != identity.shape or answer.shape != probe.shape:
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
def attention_bank(width: PositiveCount, heads: int, seed: Seed = 0) -> list[Tensor]:
    """Draw the width (2 heads + 1) + 1 random probes of the paper's Theorem 5.

    Args:
        width: The size d of a token.
        heads: The most heads that any layer has. It must divide `width`.
        seed: The seed of the draw.

    Returns:
        Float64 (tokens, width) probes of mixed lengths.
    """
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
    restarts: PositiveCount = 32,
    seed: Seed = 0,
) -> AttentionRecovery:
    """Fit each layer from its recorded inputs to its recorded outputs (the paper's Algorithm 3).

    Args:
        probes: The (tokens, d) inputs of the first layer, such as `attention_bank` gives.
        responses: For each layer, its output on each probe.
        heads: The number of heads in every layer, or a number for each.
        restarts: The most random starts to try for a layer.
        seed: The seed of those starts.

    Returns:
        The stack. The search can miss, so check its `residuals`: one near 1e-12 has converged.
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
    restarts: PositiveCount = 32,
    seed: Seed = 0,
) -> AttentionRecovery:
    """Fit a whole stack to its outputs alone.

    Args:
        probes: The (tokens, d) inputs.
        outputs: The last layer's output on each probe.
        heads: The number of heads in each layer. Each must divide d.
        restarts: The most random starts to try.
        seed: The seed of those starts.

    Returns:
        The stack, with one residual. A small one shows that it agrees on the probes, and no more.
    """
    inputs = [as_matrix(probe, "a probe or an answer") for probe in probes]
    targets = [as_matrix(output, "a probe or an answer") for output in outputs]
    shapes = [probe.shape for probe in inputs]
    if shapes != [target.shape for target in targets] or len({shape[1] for shape in shapes}) != 1:
        raise InputError("give probes of one width, and for each an answer of its own shape.")
    width = shapes[0][1]
    _check_heads(width, heads)

    def run(parameters: Tensor, tokens: Tensor, present: Tensor) -> Tensor:
        for layer in layers_of(parameters, width, heads):
            tokens = layer(tokens, present)
        return tokens * present[:, None]

    masks = [torch.ones(len(probe), dtype=torch.bool) for probe in inputs]
    *padded_inputs, padded_targets = (
        pad_sequence(sequences, batch_first=True) for sequences in (inputs, masks, targets)
    )
    parameters, residual = least_squares(
        run, 4 * width**2 * len(heads), padded_inputs, padded_targets, restarts, seed, init_std=width**-0.5
    )
    return AttentionRecovery(layers_of(parameters, width, heads), [residual])


def layers_of(parameters: Tensor, width: int, heads: Sequence[int]) -> list[AttentionLayer]:
    """Unpack 4 d² parameters a layer: each head's query, key, value and output, of d / heads columns."""
    factors = (
        chunk.view(4, count, width, -1)
        for chunk, count in zip(parameters.chunk(len(heads)), heads, strict=True)
    )
    return [AttentionLayer(q @ k.mT * q.shape[-1] ** -0.5, v @ o.mT) for q, k, v, o in factors]


def _check_heads(width: int, heads: Sequence[int]) -> None:
    if not heads or any(count < 1 or width % count for count in heads):
        raise InputError(f"every layer's number of heads must divide the width, {width}.")
