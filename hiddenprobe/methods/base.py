"""The interface between a method and the training loop."""

from dataclasses import replace
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from hiddenprobe.errors import InputError
from hiddenprobe.methods.settings import MethodSettings, ProbingSettings
from hiddenprobe.networks.batch import Networks
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.probes.learned import FixedProbes, learned_probes
from hiddenprobe.zoo.info import ZooInfo

Batch = Networks | Trace | Tensor


class Probing(nn.Module):
    """Probes and a readout. Given networks it traces them; given a cached trace it only reads it.

    A readout is built as `Readout(settings, zoo, example)`, where `example` is one trace of the right shapes.
    """

    def __init__(self, settings: ProbingSettings, zoo: ZooInfo, bank: Bank | None) -> None:
        super().__init__()
        self.capture = settings.capture()
        self.probes = learned_probes(settings, zoo.architecture) if bank is None else FixedProbes(bank)
        for layer in self.capture.layers or ():
            if not -zoo.max_depth <= layer < zoo.max_depth:
                raise InputError(
                    f"layers: no network has a hidden layer {layer}; the deepest has {zoo.max_depth}."
                )
        with torch.no_grad():
            example = trace(Networks.blank(zoo.architecture), self.probes(), self.capture)
        self.readout = resolve_name(settings.model)(settings, zoo, example)

    def forward(self, batch: Networks | Trace) -> Tensor:
        if isinstance(batch, Networks):
            batch = trace(batch, self.probes(), self.capture)
            if isinstance(self.probes, FixedProbes):
                batch = batch.stored()  # the readout was trained on rounded responses
        dtype = next(self.readout.parameters()).dtype
        return self.readout(replace(batch, output=batch.output.to(dtype), hidden=batch.hidden.to(dtype)))


class OnFeatures(nn.Module):
    """A method that reads fixed features of the weights, which a fit computes only once."""

    def features(self, networks: Networks) -> Tensor:
        raise NotImplementedError

    def read(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Networks | Tensor) -> Tensor:
        return self.read(self.features(batch) if isinstance(batch, Networks) else batch)


def build_model(settings: MethodSettings, zoo: ZooInfo, bank: Bank | None = None) -> nn.Module:
    """A module from a batch to (B, zoo.targets). A `bank` fixes a probing method's probes."""
    if isinstance(settings, ProbingSettings):
        return Probing(settings, zoo, bank)
    return resolve_name(settings.model)(settings, zoo)
