"""The interface between a method and the training loop."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.probing.generators import learned_probes
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import MethodSpec, check_suits
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.probes.learned import FixedProbes
from hiddenprobe.zoo.info import ZooInfo

Batch = NetworkBatch | Trace | Tensor


@dataclass(frozen=True)
class Shapes:
    """What a readout will be given; the letters are those of `Trace`."""

    zoo: ZooInfo
    routes: dict[str, Shape]
    probes: int  # N
    outputs: int  # C
    responses: int  # R
    numbers: int  # F
    layers: tuple[int, ...]  # those that are kept of the zoo's deepest network

    @property
    def targets(self) -> int:
        """Numbers in one prediction: one, or one for each class."""
        return self.zoo.targets


class ProbingModel(nn.Module):
    """Probes and a readout. Given networks it traces them; given a cached trace it only reads it.

    A readout is built as `Readout(settings, shapes)`, and maps a `Trace` to (B, zoo.targets).
    """

    def __init__(self, readout: Any, settings: ProbingSettings, zoo: ZooInfo, bank: Bank | None) -> None:
        super().__init__()
        self.capture = capture = settings.capture()
        self.probes = learned_probes(settings, zoo.architecture) if bank is None else FixedProbes(bank)
        depth = zoo.max_depth
        for layer in capture.layers or ():
            if not -depth <= layer < depth:
                raise InputError(f"layers: no network has a hidden layer {layer}; the deepest has {depth}.")
        with torch.no_grad():
            routes = self.probes()
            example = trace(NetworkBatch.blank(zoo.architecture), routes, capture)
        (_, probes, outputs), (_, _, responses, numbers) = example.output.shape, example.hidden.shape
        shapes = Shapes(
            zoo,
            {name: tuple(route.shape) for name, route in routes.items()},
            probes,
            outputs,
            responses,
            numbers,
            tuple(layer for layer in range(depth) if capture.keeps(layer, depth)),
        )
        self.readout = readout(settings, shapes)

    def traced(self, batch: NetworkBatch | Trace) -> Trace:
        if isinstance(batch, Trace):
            return replace(batch, probes=self.probes())
        found = trace(batch, self.probes(), self.capture)
        # A readout of fixed probes was trained on rounded responses.
        return found.stored() if isinstance(self.probes, FixedProbes) else found

    def forward(self, batch: NetworkBatch | Trace) -> Tensor:
        batch = self.traced(batch)
        dtype = next(self.readout.parameters()).dtype
        return self.readout(replace(batch, output=batch.output.to(dtype), hidden=batch.hidden.to(dtype)))


class OnFeatures(nn.Module):
    """A method that reads fixed features of the weights, which a fit computes only once."""

    def features(self, networks: NetworkBatch) -> Tensor:
        raise NotImplementedError

    def read(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: NetworkBatch | Tensor) -> Tensor:
        return self.read(self.features(batch) if isinstance(batch, NetworkBatch) else batch)


class FitsItself(OnFeatures):
    """A method that takes no gradient steps."""

    def fit(self, train: tuple[Tensor, np.ndarray], val: tuple[Tensor, np.ndarray], seed: int) -> None:
        """Each split is its features and its labels."""
        raise NotImplementedError

    def parameter_count(self) -> int:
        raise NotImplementedError


class Pretrained(nn.Module):
    """A method that spends the first `share` of its steps on a loss of its own, which needs no labels."""

    share: float

    def pretraining_loss(self, networks: NetworkBatch) -> Tensor:
        raise NotImplementedError


def build_model(method: MethodSpec, zoo: ZooInfo, bank: Bank | None = None) -> nn.Module:
    """A module from a batch to (B, zoo.targets). A `bank` fixes a probing method's probes."""
    check_suits(method, zoo.traits)
    settings = method.settings
    kind = resolve_name(method.import_path or settings.model)
    return (
        ProbingModel(kind, settings, zoo, bank)
        if isinstance(settings, ProbingSettings)
        else kind(settings, zoo)
    )
