"""Ordinary PyTorch modules for each family, written without the library's code, to test it against."""

import numpy as np
import torch
from torch import nn


class Sine(nn.Module):
    def forward(self, x):
        return torch.sin(x)


ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "sine": Sine,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "leaky_relu": nn.LeakyReLU,
    "none": nn.Identity,
}


class Plain(nn.Module):
    """A module whose `forward` returns the outputs, and a (pre, post) pair for each hidden layer."""

    def flat(self):
        return np.concatenate([tensor.detach().numpy().ravel() for tensor in self.parameters()])

    def load_flat(self, weights):
        nn.utils.vector_to_parameters(torch.tensor(np.asarray(weights)), self.parameters())
        return self


class PlainCnn(Plain):
    def __init__(self, architecture):
        super().__init__()
        self.architecture = architecture
        channels = [architecture.input_shape[0], *(layer.width for layer in architecture.layers)]
        self.layers = nn.ModuleList(
            nn.Conv2d(inputs, layer.width, layer.kernel, layer.stride, layer.padding)
            for inputs, layer in zip(channels, architecture.layers, strict=False)
        )
        self.head = nn.Linear(channels[-1], architecture.outputs)

    def forward(self, x):
        hidden = []
        for conv, layer in zip(self.layers, self.architecture.layers, strict=True):
            pre = conv(x)
            if layer.residual is not None:
                skip = hidden[layer.residual][1]
                shared = min(skip.shape[1], pre.shape[1])
                pre = torch.cat([pre[:, :shared] + skip[:, :shared], pre[:, shared:]], 1)
            x = ACTIVATIONS[layer.activation]()(pre)
            hidden.append((pre, x))
        return self.head(x.mean((2, 3))), hidden


def moments(hidden):
    """Return what the default capture keeps of a CNN, as (units, probes, 2)."""
    means = torch.cat([post.flatten(2).transpose(0, 1).mean(-1, keepdim=True) for _, post in hidden])
    variances = torch.cat(
        [post.flatten(2).transpose(0, 1).var(-1, correction=0, keepdim=True) for _, post in hidden]
    )
    return torch.cat([means, (variances + 1e-6).sqrt()], -1)


def responses(cnn, images, capture):
    """Return a CNN's outputs, and what any capture keeps of it as (units, probes, numbers)."""

    def summary(maps):
        values = maps.flatten(2)
        if capture.reduce == "moments":
            return torch.stack([values.mean(2), (values.var(2, correction=0) + 1e-6).sqrt()], 2)
        means, squares = (nn.AdaptiveAvgPool2d(4)(power).flatten(2) for power in (maps, maps**2))
        cells = [means, (squares - means**2).clamp(min=1e-6).sqrt(), nn.AdaptiveMaxPool2d(4)(maps).flatten(2)]
        whole = [values.mean(2), values.std(2), values.amin(2), values.amax(2), values.norm(dim=2).log1p()]
        fractions = [(values > 0).double().mean(2), (values.abs() < 1e-3).double().mean(2)]
        return torch.cat([*cells, torch.stack(whole + fractions, 2)], 2)

    output, hidden = cnn(images)
    sites = {"pre": [0], "post": [1], "both": [0, 1]}[capture.site]
    layers = [torch.cat([summary(pair[site]) for site in sites], 2).transpose(0, 1) for pair in hidden]
    kept = [layer for depth, layer in enumerate(layers) if capture.keeps(depth, len(layers))]
    return output, torch.cat([layers[0][:0], *kept])


class PlainMlp(Plain):
    def __init__(self, architecture):
        super().__init__()
        self.architecture = architecture
        sides = [*architecture.input_shape, *(layer.width for layer in architecture.layers)]
        self.layers = nn.ModuleList(nn.Linear(sides[i], sides[i + 1]) for i in range(len(sides) - 1))
        self.head = nn.Linear(sides[-1], architecture.outputs)

    def forward(self, x):
        hidden = []
        for linear, layer in zip(self.layers, self.architecture.layers, strict=True):
            pre = linear(x)
            x = ACTIVATIONS[layer.activation]()(
                pre * (self.architecture.frequency if layer.activation == "sine" else 1)
            )
            hidden.append((pre, x))
        return self.head(x) + self.architecture.output_shift, hidden


class PlainBlock(nn.Module):
    def __init__(self, width, heads, inner):
        super().__init__()
        self.heads = heads
        self.attention = nn.Module()
        for name in ("queries", "keys", "values", "out_projection"):
            self.attention.add_module(name, nn.Linear(width, width, bias=False))
        self.fc1, self.fc2 = nn.Linear(width, inner), nn.Linear(inner, width)

    def forward(self, x):
        *projections, out = self.attention.children()
        parts = (projection(normalise(x)).chunk(self.heads, -1) for projection in projections)
        heads = [(q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v for q, k, v in zip(*parts, strict=True)]
        return self.fc2(self.fc1(normalise(out(torch.cat(heads, -1)))).relu())


def normalise(x):
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()


class PlainTransformer(Plain):
    """A transformer on images or token states. Its hidden responses are (probes, tokens, width)."""

    def __init__(self, architecture):
        super().__init__()
        self.architecture, width, patch = architecture, architecture.width, architecture.patch
        if patch:
            channels, height, breadth = architecture.input_shape
            self.conv = nn.Conv2d(channels, width, patch, patch)
            self.position = nn.ParameterList([torch.randn(height * breadth // patch**2, width)])
        self.encoder = nn.ModuleList(
            PlainBlock(width, architecture.heads, architecture.inner) for _ in range(architecture.blocks)
        )
        self.classifier = nn.ModuleDict(
            [("fc1", nn.Linear(width, width)), ("fc2", nn.Linear(width, architecture.outputs))]
        )

    def forward(self, x):
        if x.ndim == 4:
            x = self.conv(x).flatten(2).mT + self.position[0]
        hidden = [x := block(x) for block in self.encoder] + [normalise(x)]
        return self.classifier["fc2"](self.classifier["fc1"](hidden[-1].mean(1)).relu()), hidden


def plain_module(architecture):
    return {"mlp": PlainMlp, "cnn": PlainCnn, "transformer": PlainTransformer}[architecture.family](
        architecture
    )
