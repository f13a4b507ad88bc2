"""Models as users write them."""

from itertools import pairwise

import torch
from torch import nn


class ResNet(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(2, width, 3, bias=False), nn.BatchNorm2d(width)
        self.act, self.pool, self.drop = nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout(0.5)
        self.inner = nn.Conv2d(width, width, 3, padding=1)
        self.unused = nn.Linear(1, 1)
        self.fc = nn.Linear(9 * width, 3)

    def forward(self, x):
        x = self.pool(self.act(self.norm(self.stem(x))))
        x = x + self.act(self.inner(x))
        return self.fc(self.drop(x.flatten(1)))


class Attending(nn.Module):
    """A model with sequence-first tokens, an integer buffer, a scalar parameter and a dict result."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(5, 8), nn.Linear(8, 3)
        self.block = nn.TransformerEncoderLayer(8, 2, 6)
        self.gain = nn.Parameter(torch.rand(()))
        self.register_buffer("shuffle", torch.randperm(4))

    def forward(self, x):
        x = self.block(self.embed(x)[:, self.shuffle].transpose(0, 1))
        return {"states": x, "logits": self.head(x[0]) * self.gain}


class Branching(nn.Module):
    """A model that vmap cannot run. It also calls one layer twice, and ties two others."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.tied = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.second.weight

    def forward(self, x):
        x = self.first(self.first(x).relu_())
        return self.tied(self.second(x if self.first.bias[0] > 0 else -x).tanh())


def trained_like(model_class, **arguments):
    """Return an instance whose BatchNorm statistics are not the initial ones."""
    model = model_class(**arguments)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_()
            layer.running_var.uniform_(0.5, 2)
    return model.eval()


def mlp(*widths, activation=nn.Tanh):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


def shifted_mlps(count, seed=0):
    """Return MLPs and their labels. A label is a shift of the first layer's biases."""
    torch.manual_seed(seed)
    labels = torch.rand(count).tolist()
    models = [mlp(3, 8, 6, 2) for _ in labels]
    for model, label in zip(models, labels, strict=True):
        model[0].bias.data += 2 * label - 1
    return models, labels
