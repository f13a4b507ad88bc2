import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hiddenprobe.kernels import chunking
from hiddenprobe.kernels.dropout import dropout
from hiddenprobe.methods.layers import Block, first_token_after


def pytorch_twin(block):
    twin = nn.TransformerEncoderLayer(16, 4, 24, 0.0, batch_first=True, norm_first=True).double()
    twin.self_attn.in_proj_weight, twin.self_attn.in_proj_bias = block.qkv.weight, block.qkv.bias
    twin.self_attn.out_proj, twin.linear1, twin.linear2 = block.mix, block.feed[0], block.feed[-1]
    return twin


@pytest.mark.parametrize("rate", [0.0, 1e-9])  # the second takes dropout's path, and drops nothing
def test_blocks_equal_pytorchs_encoder_layers_under_a_mask(rate, monkeypatch):
    monkeypatch.setattr(chunking, "CACHE_NUMBERS", 1)
    torch.manual_seed(0)
    blocks = nn.ModuleList(Block(16, 4, 24, nn.ReLU, rate) for _ in range(3)).double()
    tokens = expected = torch.randn(4, 7, 16, dtype=torch.float64)
    present = torch.arange(7) < torch.tensor([[7], [1], [3], [5]])
    for block in blocks:
        expected = pytorch_twin(block)(expected, src_key_padding_mask=~present)
    assert_close(first_token_after(blocks, tokens, present), expected[:, 0])


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_fraction_keeps_the_mean_and_follows_the_seed(rate):
    ones = torch.ones(1001, 999)
    torch.manual_seed(0)
    first, second = dropout(ones, rate), dropout(ones, rate)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones, rate), first)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], abs=1e-4)
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.002)
    assert (first + second == 0).float().mean() == pytest.approx(rate**2, abs=0.002)
