"""A toy family, which the architecture page walks through: y = |W x|^2, whose hidden responses are W x."""

from typing import Literal

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.state_dicts import pick_tensors


class QuadraticArchitecture(Architecture):
    family: Literal["quadratic"] = "quadratic"
    rank: int

    @property
    def widths(self):
        return (self.rank,)

    def tensors(self):
        return {"factor": (self.rank, *self.input_shape)}


class QuadraticConfig(ArchitectureConfig):
    required = ("inputs",)

    inputs: int | None = None


class QuadraticFamily(Family):
    name = "quadratic"
    architecture_class = QuadraticArchitecture
    config_class = QuadraticConfig

    def load(self, state_dict, config):
        rank = len(state_dict["factor"])
        architecture = QuadraticArchitecture(input_shape=(config.inputs,), outputs=1, rank=rank)
        return architecture, pick_tensors(state_dict, architecture.tensors())

    def forward(self, architecture, tensors, routes, capture):
        (factor,), probes = tensors, routes["input"]
        hidden = factor @ probes.T  # (B, rank, N)
        kept = architecture.rank if capture.keeps(0, 1) else 0
        return hidden.square().sum(1)[..., None], hidden[:, :kept, :, None]


FAMILY = QuadraticFamily()
