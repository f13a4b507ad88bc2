"""HiddenProbe's neuron-token form for INRs (the paper's C.1.1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import Block, embedding, first_token_after, mlp
from hiddenprobe.methods.probing.hiddenprobe_neurons.settings import NeuronSettings
from hiddenprobe.networks.trace import Trace

FREQUENCY = 30


class NeuronTokens(Model):
    def __init__(self, settings: NeuronSettings, shapes: Shapes) -> None:
        super().__init__()
        width = settings.width
        self.neuron = nn.Linear(2 * shapes.probes + 7, width)
        self.layer = nn.Embedding(shapes.zoo.max_depth, width)
        self.output = nn.Linear(shapes.probes * shapes.outputs, width)
        self.summary = embedding(width)
        self.blocks = nn.ModuleList(
            Block(width, settings.heads, 4 * width, nn.ReLU, settings.dropout) for _ in range(settings.depth)
        )
        self.head = mlp(width, width, shapes.targets)

    def forward_features(self, trace: Trace) -> Tensor:
        layers = trace.layer.clamp(0, self.layer.num_embeddings - 1)
        neurons = self.neuron(describe(trace.hidden[..., 0])) + self.layer(layers)
        output = self.output(trace.output.flatten(1))
        tokens = torch.cat([self.summary.expand(len(output), 1, -1), output[:, None], neurons], 1)
        present = functional.pad(trace.layer >= 0, (2, 0), value=True) if trace.may_be_padded else None
        return first_token_after(self.blocks, tokens, present)


def describe(responses: Tensor) -> Tensor:
    """Map (B, U, N) pre-activations to (B, U, 2 N + 7): themselves, their sines, and seven statistics."""
    statistics = [
        responses.mean(2),
        responses.std(2, correction=int(responses.shape[2] > 1)),
        responses.amax(2),
        responses.amin(2),
        responses.abs().mean(2),
        (responses > 0).mean(2, dtype=responses.dtype),
        torch.linalg.vector_norm(responses, dim=2),
    ]
    return torch.cat([responses, (FREQUENCY * responses).sin(), torch.stack(statistics, 2)], 2)
