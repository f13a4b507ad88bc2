"""The model of every probing method: probes, and a readout of the networks' responses to them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import Batch, Model, ParameterGroup, Shapes
from hiddenprobe.methods.plain import as_model
from hiddenprobe.methods.probing.generators import learned_probes
from hiddenprobe.methods.settings import MethodSettings, ProbingSettings
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.forward import blank_trace, trace
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.probes.learned import FixedProbes
from hiddenprobe.zoo.info import ZooInfo


class ProbingModel(Model):
    """Probes and a readout. Given networks it traces them; given a cached trace it only reads it."""

    def __init__(
        self,
        readout_class: Callable[[Any, Shapes], nn.Module],
        settings: ProbingSettings,
        zoo: ZooInfo,
        bank: Bank | None,
    ) -> None:
        super().__init__()
        self.capture = settings.capture()
        if bank is None:
            self.probes = learned_probes(settings, zoo.architecture, zoo.config.input_range)
        else:
            self.probes = FixedProbes(bank)
        self.shapes = self._shapes(zoo)
        self.readout = as_model(readout_class(settings, self.shapes))

    @torch.no_grad()
    def _shapes(self, zoo: ZooInfo) -> Shapes:
        depth = zoo.max_depth
        for layer in self.capture.layers or ():
            if not -depth <= layer < depth:
                raise InputError(f"layers: no network has a hidden layer {layer}; the deepest has {depth}.")
        routes = self.probes()
        example = blank_trace(zoo.architecture, routes, self.capture)
        (_, probes, outputs), (_, _, responses, numbers) = example.output.shape, example.hidden.shape
        route_shapes = {name: tuple(route.shape) for name, route in routes.items()}
        layers = tuple(layer for layer in range(depth) if self.capture.keeps(layer, depth))
        return Shapes(zoo, route_shapes, probes, outputs, responses, numbers, layers)

    def to_input(self, batch: Batch) -> Trace:
        if isinstance(batch, Trace):
            return replace(batch, probes=self.probes())
        traced = trace(cast(NetworkBatch, batch), self.probes(), self.capture)
        # A readout of fixed probes was trained on rounded responses.
        return traced.stored() if isinstance(self.probes, FixedProbes) else traced

    def readout_input(self, batch: Batch) -> Trace:
        traced, dtype = self.to_input(batch), next(self.readout.parameters()).dtype
        return replace(traced, output=traced.output.to(dtype), hidden=traced.hidden.to(dtype))

    def forward(self, batch: Batch) -> Tensor:
        return self.readout(self.readout_input(batch))

    def forward_features(self, batch: Batch) -> Any:
        return self.readout.forward_features(self.readout_input(batch))

    def forward_head(self, features: Any, pre_logits: bool = False) -> Tensor:
        return self.readout.forward_head(features, pre_logits)

    @torch.no_grad()
    def bank(self) -> Bank:
        return {name: route.cpu().numpy() for name, route in self.probes().items()}

    def start_from(self, bank: Bank) -> None:
        self.probes.start_from(bank)

    def parameter_groups(self, settings: MethodSettings) -> list[ParameterGroup]:
        """Return the readout's groups, then any learned probes, which get no weight decay and no AMSGrad."""
        settings = cast(ProbingSettings, settings)
        groups = self.readout.parameter_groups(settings)
        if probe_parameters := list(self.probes.parameters()):
            min_lr = settings.min_lr if settings.probe_min_lr is None else settings.probe_min_lr
            groups.append(ParameterGroup(probe_parameters, settings.probe_lr or settings.lr, min_lr))
        return groups
