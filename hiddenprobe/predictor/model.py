"""A method's model, with all that turns its outputs into predictions."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import Batch, FitsItself, Pretrained, ProbingModel, build_model
from hiddenprobe.methods.sizing import sized
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.methods.weights.inputs import Standardise, observing
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.predictor.range_detector import RangeDetector
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.tasks.task import LossOptions
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.properties import ZooProperties


class Predictor(nn.Module):
    """The model predicts (label - label_mean) / label_scale.

    The two are float32, or float64 for labels that float32 or the loss cannot take as they are. Labels are
    scaled, and predictions given, in that type.
    """

    label_mean: Tensor
    label_scale: Tensor

    def __init__(self, method: MethodSpec, zoo: ZooInfo, bank: Bank | None = None) -> None:
        super().__init__()
        self.method, self.zoo = sized(method, zoo, bank), zoo
        self.task = zoo.task
        self.loss_options = LossOptions(method.settings.loss, method.settings.ranking_weight)
        self.model = build_model(self.method, zoo, bank)
        self.register_buffer("label_mean", torch.zeros(()))
        self.register_buffer("label_scale", torch.ones(()))
        self.familiar = RangeDetector()

    @property
    def size(self) -> int:
        """Its parameters."""
        model = self.model
        return (
            model.parameter_count()
            if isinstance(model, FitsItself)
            else sum(map(Tensor.numel, self.parameters()))
        )

    def check_compatible(self, architecture: Architecture, name: str) -> None:
        """Refuse a network that this predictor cannot read."""
        self.zoo.family.check_compatible(architecture, self.zoo.architecture, name)
        try:
            if unsupported_reason := self.method.settings.unsupported_reason(
                ZooProperties.of([architecture])
            ):
                raise InputError(f"it cannot read {unsupported_reason}")
            for part in self.modules():
                if part is not self and callable(check := getattr(part, "check_compatible", None)):
                    check(architecture)
        except InputError as error:
            raise InputError(f"{name} does not fit '{self.method.name}': {error}.") from None

    def calibrate(self, labels: np.ndarray, batches: Iterable[Batch] = ()) -> None:
        """Take the scale of numeric labels, and of whatever the model standardises, from the train split."""
        if any(isinstance(part, Standardise) for part in self.modules()):
            with observing(self.eval()):
                for batch in batches:
                    self.model(batch)
        scaling = self.task.label_scaling(labels, self.loss_options)
        if scaling.needs_float64:
            self._use_float64()
        self.label_mean.fill_(scaling.mean)
        self.label_scale.fill_(scaling.scale)

    def _use_float64(self) -> None:
        self.label_mean, self.label_scale = self.label_mean.double(), self.label_scale.double()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        if state[f"{prefix}label_mean"].dtype == torch.float64:  # loading would round it to float32
            self._use_float64()
        super()._load_from_state_dict(state, prefix, *others)

    def scaled(self, labels: Tensor) -> Tensor:
        """What the model is to predict for these labels."""
        return (labels - self.label_mean) / self.label_scale

    def forward(self, batch: Batch, labels: Tensor, pretraining: bool = False) -> Tensor:
        """The batch's mean training loss."""
        settings = self.method.settings
        with torch.autocast(
            "cuda" if labels.is_cuda else "cpu", torch.bfloat16, settings.precision == "bfloat16"
        ):
            if pretraining:
                return cast(Pretrained, self.model).pretraining_loss(cast(NetworkBatch, batch))
            raw = self.model(batch)
        raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
        return self.task.loss(raw, labels, self.scaled(labels), self.loss_options)

    @torch.no_grad()
    @exact_float32()
    def predict(self, batches: Iterable[Batch]) -> np.ndarray:
        """(n,) numbers in the label's units, or (n, classes) probabilities."""
        self.eval()
        empty = self.label_mean.new_empty(0, self.zoo.targets, dtype=torch.float32)
        raw = torch.cat([empty, *(self.model(batch) for batch in batches)])
        return self.task.decode(raw, self.label_mean, self.label_scale, self.loss_options).cpu().numpy()

    @torch.no_grad()
    def bank(self) -> Bank:
        """The probes as they are now; empty for a method that has none."""
        routes = self.model.probes() if isinstance(self.model, ProbingModel) else {}
        return {name: route.cpu().numpy() for name, route in routes.items()}
