"""Which figures there are, and the trials that they are drawn from."""

from collections.abc import Sequence
from typing import NamedTuple

RECOVERED = 1e-8  # a relative mean squared error below which two functions count as one


class FigureSpec(NamedTuple):
    number: int  # in the paper
    title: str
    counts: Sequence[int]  # of probes
    drawn_at: int | None = None  # the number of probes at which a recovered function is also drawn


FIGURES = {
    "tanh": FigureSpec(4, "tanh MLP", (2, 3, 4, 5, 6, 8, 16, 32, 64, 128), 8),
    "relu": FigureSpec(5, "sawtooth ReLU MLP", (4, 8, 16, 24, 32, 48, 64, 128), 64),
    "attention": FigureSpec(6, "attention stack", (5, 6, 7, 8, 9, 10, 12, 15, 18, 21, 26, 31, 40)),
}


class TrialKey(NamedTuple):
    network: str
    sees: str  # "hidden" or "outputs"
    probes: int
    seed: int
