"""HiddenProbe's form for CNN zoos: a summary of the hidden maps, fused with ProbeGen's features.

Channels are pooled before probes, as in the authors' code. At initialisation it predicts as ProbeGen does.
"""

import torch
from torch import Tensor, nn

from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import embedding, mlp
from hiddenprobe.methods.probing.hiddenprobe_cnn.map_tokens import GLOBALS, MapTokens, layer_metadata
from hiddenprobe.methods.probing.hiddenprobe_cnn.pooling import Attention, Pool, low_rank
from hiddenprobe.methods.probing.hiddenprobe_cnn.settings import CnnSettings
from hiddenprobe.networks.trace import Trace

MAX_LAYER_GAP = 4  # layers further apart than this share one attention bias


class HiddenSummary(nn.Module):
    def __init__(self, width: int, shapes: Shapes) -> None:
        super().__init__()
        self.size = shapes.routes["input"][2:]
        self.maps = MapTokens(width)
        self.probe = embedding(shapes.probes, width)
        self.probe_pool, self.layer_pool = Pool(width, 16), Pool(width, 16)
        self.statistics = nn.Linear(2 * GLOBALS, width)
        self.attention, self.distance = Attention(width, 16), nn.Parameter(torch.zeros(2 * MAX_LAYER_GAP + 1))
        self.feed = nn.Sequential(nn.LayerNorm(width), low_rank(width, width, 16, nn.GELU()))
        nn.init.zeros_(self.feed.get_parameter("1.2.weight"))
        self.out = low_rank(width, width, 32)

    def forward(self, trace: Trace) -> Tensor:
        hidden, widths, depths = trace.by_layer()
        metadata = trace.describe_each(layer_metadata, self.size).take_along_dim(depths[..., None], 1)
        channels = torch.arange(hidden.shape[2], device=hidden.device) < widths[..., None]
        layers = channels[..., 0]
        tokens, statistics = self.maps(hidden, metadata.to(hidden.dtype), channels)

        layer_tokens = self.probe_pool(tokens + self.probe) + self.statistics(statistics)
        gaps = (depths[:, None] - depths[..., None]).clamp(-MAX_LAYER_GAP, MAX_LAYER_GAP) + MAX_LAYER_GAP
        layer_tokens = layer_tokens + self.attention(layer_tokens, self.distance[gaps], layers)
        layer_tokens = layer_tokens + self.feed(layer_tokens)
        return self.out(self.layer_pool(layer_tokens, layers)) * layers[:, :1]


class CnnFusion(Model):
    def __init__(self, settings: CnnSettings, shapes: Shapes) -> None:
        super().__init__()
        width, output_width, targets = settings.width, settings.output_width, shapes.targets
        # Its last layer only seeds `head`, but it counts towards the published number of parameters.
        self.outputs = mlp(shapes.probes * shapes.outputs, *[output_width] * 5, targets)
        self.hidden = HiddenSummary(width, shapes)
        self.from_outputs = nn.Linear(output_width, settings.rank, bias=False)
        self.from_hidden = nn.Linear(width, settings.rank, bias=False)
        self.fuse = mlp(output_width + width + settings.rank, 2 * width, width)
        self.head = nn.Linear(output_width + width, targets)
        weight, bias = self.outputs[-1].parameters()
        self.head.load_state_dict({"weight": nn.functional.pad(weight, (0, width)), "bias": bias})

    def forward_features(self, trace: Trace) -> Tensor:
        output_features, hidden_features = self.outputs[:-1](trace.output.flatten(1)), self.hidden(trace)
        product = self.from_outputs(output_features) * self.from_hidden(hidden_features)
        fused = self.fuse(torch.cat([output_features, hidden_features, product], 1))
        return torch.cat([output_features, fused], 1)
