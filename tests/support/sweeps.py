"""Classifiers of known accuracy: copies of one teacher, with more or less noise in their weights."""

import copy

import numpy as np
import torch
from torch import nn

TANH = {"family": "mlp", "activation": "tanh"}


def noisy_copies(model, sizes, seed=0):
    generator, copies = torch.Generator().manual_seed(seed), [copy.deepcopy(model) for _ in sizes]
    for each, size in zip(copies, sizes, strict=True):
        for parameter in each.parameters():
            parameter.data += size * torch.randn(parameter.shape, generator=generator)
    return copies


def teacher_sweep(outputs=4, seed=0):
    """Return 24 networks, 4,000 inputs, their labels, and each network's accuracy on them."""
    blank = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, outputs)).requires_grad_(False)
    for parameter in blank.parameters():
        parameter.zero_()
    (teacher,), rng = noisy_copies(blank, [1], seed=99), np.random.default_rng(seed)
    inputs = torch.randn(4000, 6, generator=torch.Generator().manual_seed(0))
    labels, models = teacher(inputs).argmax(1), noisy_copies(teacher, np.geomspace(0.05, 0.5, 24), seed)
    for model in models:  # as separate runs would, each has its neurons in an order of its own
        order = rng.permutation(16)
        model[0].weight.data, model[0].bias.data = model[0].weight[order], model[0].bias[order]
        model[2].weight.data = model[2].weight[:, order]
    return (
        models,
        inputs,
        labels,
        np.array([(model(inputs).argmax(1) == labels).double().mean() for model in models]),
    )
