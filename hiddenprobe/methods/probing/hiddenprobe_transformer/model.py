"""HiddenProbe's form for transformer zoos (the paper's C.2)."""

import torch
from torch import Tensor, nn

from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import embedding, mlp, run_head
from hiddenprobe.methods.probing.hiddenprobe_transformer.settings import TransformerSettings
from hiddenprobe.methods.probing.token_head import TokenHead
from hiddenprobe.networks.trace import Trace


def _encoder(inputs: int, inner: int, width: int) -> nn.Sequential:
    return mlp(inputs, inner, width, activation=nn.GELU).append(nn.LayerNorm(width))


class ChannelTokens(Model):
    head: TokenHead

    def __init__(self, settings: TransformerSettings, shapes: Shapes) -> None:
        super().__init__()
        width, depth = settings.width, shapes.zoo.max_depth
        self.views = len(shapes.layers)
        self.channel = _encoder(shapes.responses, settings.encoder_width, width)
        # The last block and the final norm share their channels, so the two make one token.
        self.fuse = None
        if shapes.layers[-2:] == (depth - 2, depth - 1):
            self.fuse = _encoder(2 * width, width, width)
        self.logit, self.probe = nn.Linear(shapes.outputs, width), embedding(shapes.probes, width)
        self.kinds = embedding(self.views + 1 if self.fuse is None else self.views, width)
        self.head = TokenHead(settings, 2 * width, shapes.targets, pool_summary=False)

    def forward_features(self, trace: Trace) -> Tensor:
        groups = list(self.channel(trace.hidden[..., 0]).chunk(self.views, 1))
        if self.fuse is not None:
            groups[-2:] = [self.fuse(torch.cat(groups[-2:], 2))]
        groups.append(self.logit(trace.output) + self.probe)
        tokens = torch.cat([group + code for group, code in zip(groups, self.kinds, strict=True)], 1)
        return self.head.encode(tokens)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return run_head(self.head.head, features, pre_logits)
