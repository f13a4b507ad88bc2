"""The paper's output-only baseline for transformer zoos: a transformer over each probe's logits."""

import torch
from torch import Tensor, nn

from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import embedding, run_head
from hiddenprobe.methods.probing.probegen_transformer.settings import ProbeGenTransformerSettings
from hiddenprobe.methods.probing.token_head import TokenHead
from hiddenprobe.networks.trace import Trace


class LogitTokens(Model):
    head: TokenHead

    def __init__(self, settings: ProbeGenTransformerSettings, shapes: Shapes) -> None:
        super().__init__()
        width = settings.width
        self.counts = [shape[0] for shape in shapes.routes.values()]
        self.logit = nn.Linear(shapes.outputs, width)
        self.probe, self.route = embedding(shapes.probes, width), embedding(len(self.counts), width)
        self.head = TokenHead(settings, settings.inner, shapes.targets, pool_summary=True)

    def forward_features(self, trace: Trace) -> Tensor:
        routes = [route.expand(count, -1) for route, count in zip(self.route, self.counts, strict=True)]
        route_codes = torch.cat(routes)
        return self.head.encode(self.logit(trace.output) + self.probe + route_codes)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return run_head(self.head.head, features, pre_logits)
