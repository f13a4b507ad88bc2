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
    """`forward` gives the outputs, and a (pre, post) pair for each hidden layer."""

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
    """The default capture of a CNN, as (units, probes, 2)."""
    maps = torch.cat([post.flatten(2).transpose(0, 1).mean(-1, keepdim=True) for _, post in hidden])
    spread = torch.cat(
        [post.flatten(2).transpose(0, 1).var(-1, correction=0, keepdim=True) for _, post in hidden]
    )
    return torch.cat([maps, (spread + 1e-6).sqrt()], -1)
