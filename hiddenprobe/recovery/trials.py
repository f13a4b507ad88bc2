"""The paper's three synthetic experiments (its appendix D.1), one trial at a time."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from hiddenprobe.networks.families.mlp.architecture import Dense, MlpArchitecture
from hiddenprobe.recovery import attention
from hiddenprobe.recovery.mlp import recover_mlp
from hiddenprobe.recovery.mlp_fits import Layers, fit_layers, fit_mlp_outputs, respond
from hiddenprobe.recovery.solving import RecoveryError

WIDTH, HEADS = 4, (2, 2)
ATTENTION_RESTARTS = 8  # with hidden responses or without
TEST_RADIUS = 3  # probes lie within 1 of the origin, and errors are taken from there to here


class RecoveryTrial(NamedTuple):
    """How close one recovered network is to the true one."""

    error: float  # mean squared, away from the probes, relative to the true function's mean square there
    # For an MLP, rows to draw: inputs, the true function and the recovered one; and the probes.
    curves: list[list[float]]
    probes: list[float]


def _normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64, generator=generator)


def sawtooth() -> Layers:
    """Return a ReLU network with 16 straight pieces on [-1, 1]. Each layer folds its range four times."""
    kinks, folds = torch.arange(WIDTH).double() / WIDTH, torch.tensor([4.0, -8, 8, -8]).double()
    first = torch.full((WIDTH, 1), 0.5).double(), 0.5 - kinks
    return [first, (-folds.repeat(WIDTH, 1), 1 - kinks), (folds[None], torch.zeros(1).double())]


def mlp_trial(activation: str, hidden: bool, count: int, seed: int) -> RecoveryTrial:
    """Recover a random MLP from `count` probes, with its `hidden` responses or from outputs alone."""
    generator = torch.Generator().manual_seed(seed)
    layer = Dense.model_validate({"width": WIDTH, "activation": activation})
    mlp = MlpArchitecture(input_shape=(1,), layers=(layer, layer), outputs=1)
    teacher = [
        (2 * _normal(generator, fan_out, fan_in) / fan_in**0.5, _normal(generator, fan_out))
        for fan_in, fan_out in pairwise((1, WIDTH, WIDTH, 1))
    ]
    teacher = sawtooth() if activation == "relu" else teacher
    # A larger budget adds probes to those of a smaller one.
    probes = 2 * torch.rand(1024, 1, dtype=torch.float64, generator=generator)[:count] - 1
    responses, outputs = respond(mlp, teacher, probes)
    if not hidden:
        student = fit_mlp_outputs(probes, outputs, list(mlp.widths), activation, seed=seed + 1000).layers
    else:
        try:
            student = recover_mlp(probes, responses, activation, outputs=outputs).layers
        except RecoveryError:  # a ReLU, or too few probes: the best fit is what the figure shows
            student = fit_layers(probes, [*responses, outputs], [activation, activation, "none"], seed + 1000)
    points = torch.linspace(-TEST_RADIUS, TEST_RADIUS, 1201, dtype=torch.float64)[:, None]
    truth, recovered = (respond(mlp, layers, points)[1] for layers in (teacher, student))
    outside = points.abs() > 1
    error = (recovered - truth)[outside].square().mean() / truth[outside].square().mean()
    curves = torch.cat([points, truth, recovered], 1).T
    return RecoveryTrial(float(error), curves.tolist(), probes.flatten().tolist())


def attention_trial(hidden: bool, count: int, seed: int) -> RecoveryTrial:
    """Recover a random attention stack from `count` probes, with `hidden` responses or without.

    The probes are 4 lone tokens and then triples. The error is taken on 2, 5 and 8 tokens.
    """
    generator = torch.Generator().manual_seed(seed)
    layers = attention.layers_of(_normal(generator, 4 * WIDTH**2 * len(HEADS)) * WIDTH**-0.5, WIDTH, HEADS)
    unseen = [_normal(generator, length, WIDTH) for length in (2, 5, 8) for _ in range(32)]
    responses = [[_normal(generator, 1 if index < WIDTH else 3, WIDTH) for index in range(count)]]
    for layer in layers:
        responses.append([layer(tokens) for tokens in responses[-1]])
    # Another seed than the teacher's, or a start could be its very weights.
    search = {"restarts": ATTENTION_RESTARTS, "seed": seed + 1000}
    if hidden:
        student = attention.recover_attention(responses[0], responses[1:], list(HEADS), **search)
    else:
        student = attention.fit_attention_outputs(responses[0], responses[-1], list(HEADS), **search)
    teacher = attention.AttentionRecovery(layers, [])
    truth, recovered = (torch.cat([*map(stack, unseen)]) for stack in (teacher, student))
    return RecoveryTrial(float((recovered - truth).square().mean() / truth.square().mean()), [], [])
