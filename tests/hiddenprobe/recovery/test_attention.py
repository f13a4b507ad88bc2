"""Recovering attention layers, against PyTorch's own."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.recovery import (
    RecoveryError,
    attention_bank,
    fit_attention_outputs,
    recover_attention,
    recover_head,
)


def pytorch_layer(width, heads, std=0.6):
    layer = nn.MultiheadAttention(width, heads, bias=False).double().requires_grad_(False)
    for tensor in layer.parameters():
        tensor.normal_(std=std)
    return lambda tokens: layer(tokens, tokens, tokens)[0]


@pytest.mark.parametrize("width", [1, 2, 5, 16])
@pytest.mark.parametrize("seed", range(5))
def test_one_head_is_recovered_from_one_more_query_than_its_width(width, seed):
    torch.manual_seed(seed)
    scores, values = torch.randn(2, width, width, dtype=torch.float64)
    queries = []

    def oracle(tokens):
        queries.append(tokens)
        return (tokens @ scores @ tokens.T).softmax(1) @ tokens @ values

    assert_close(tuple(recover_head(oracle, width)), (scores[None], values[None]), rtol=0, atol=1e-8)
    assert len(queries) == width + 1


@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        (lambda tokens: (tokens @ tokens.T).softmax(1) @ tokens @ torch.ones(3, 3).double(), "singular"),
        (lambda tokens: (50 * tokens @ tokens.T).softmax(1) @ tokens, "saturated"),
        (lambda tokens: tokens + (tokens @ tokens.T).softmax(1) @ tokens, "no plain attention head"),
    ],
)
def test_a_head_that_cannot_be_recovered_is_refused(oracle, message):
    with pytest.raises(RecoveryError, match=message):
        recover_head(oracle, 3)


@pytest.mark.parametrize(
    ("width", "heads", "lengths"), [(4, 2, {1: 4, 3: 17}), (3, 1, {1: 3, 3: 7}), (8, 2, {1: 8, 3: 25, 5: 8})]
)
def test_the_bank_has_the_lengths_of_theorem_5(width, heads, lengths):
    bank = attention_bank(width, heads)
    assert Counter(map(len, bank)) == lengths
    assert len(bank) == width * (2 * heads + 1) + 1


@pytest.mark.parametrize(("width", "heads"), [(4, (2, 2)), (4, (1, 2)), (6, (2,))])
def test_a_recovered_stack_agrees_on_lengths_that_were_never_probed(width, heads):
    torch.manual_seed(0)
    layers, responses = [pytorch_layer(width, count) for count in heads], [attention_bank(width, max(heads))]
    for layer in layers:
        responses.append([layer(probe) for probe in responses[-1]])

    recovered = recover_attention(responses[0], responses[1:], heads)

    assert len(recovered.residuals) == len(heads)
    assert max(recovered.residuals) < 1e-10
    for length in (2, 7, 12):
        tokens = expected = torch.randn(length, width, dtype=torch.float64)
        for layer in layers:
            expected = layer(expected)
        assert_close(recovered(tokens), expected, rtol=0, atol=1e-7)


def test_the_residual_shows_a_fit_that_failed():
    torch.manual_seed(0)
    layer, bank = pytorch_layer(4, 4, std=1), attention_bank(4, 4)
    assert recover_attention(bank, [[layer(probe) for probe in bank]], 1, restarts=2).residuals[0] > 0.01


def test_outputs_alone_fit_few_probes_without_giving_the_function():
    torch.manual_seed(0)
    first, second, bank = pytorch_layer(4, 2), pytorch_layer(4, 2), attention_bank(4, 2)[:7]
    recovered = fit_attention_outputs(bank, [second(first(probe)) for probe in bank], [2, 2], restarts=2)
    tokens = torch.randn(5, 4, dtype=torch.float64)
    assert recovered.residuals[0] < 1e-4
    assert (recovered(tokens) - second(first(tokens))).abs().max() > 1e-2
    with pytest.raises(InputError, match="must divide the width"):
        fit_attention_outputs(bank, bank, [3])
