import torch
from torch import nn
from torch.testing import assert_close

from hiddenprobe.methods.parts import Block, read_first


def pytorch_twin(block):
    twin = nn.TransformerEncoderLayer(16, 4, 24, 0.0, batch_first=True, norm_first=True).double()
    twin.self_attn.in_proj_weight, twin.self_attn.in_proj_bias = block.qkv.weight, block.qkv.bias
    twin.self_attn.out_proj, twin.linear1, twin.linear2 = block.mix, block.feed[0], block.feed[-1]
    return twin


def test_blocks_equal_pytorchs_encoder_layers_under_a_mask():
    torch.manual_seed(0)
    blocks = nn.ModuleList(Block(16, 4, 24, nn.ReLU, 0.0) for _ in range(3)).double()
    tokens = expected = torch.randn(4, 7, 16, dtype=torch.float64)
    present = torch.arange(7) < torch.tensor([[7], [1], [3], [5]])
    for block in blocks:
        expected = pytorch_twin(block)(expected, src_key_padding_mask=~present)
    assert_close(read_first(blocks, tokens, present), expected[:, 0])
