"""A method's model, with all that turns its outputs into predictions."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.devices import exact_float32
from hiddenprobe.errors import InputError
from hiddenprobe.methods.base import Batch, FitsItself, Pretrained, Probing, build_model
from hiddenprobe.methods.sizing import sized
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.methods.weights.inputs import Standardise, observing
from hiddenprobe.networks.architectures import Architecture
from hiddenprobe.networks.batch import Networks
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.training.familiar import Familiar
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.traits import Traits

SIGMOID = ("bce", "sigmoid-mse")
SIGMOID_MARGIN = 0.1  # left at each end of [0, 1], when labels have to be brought within it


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
        self.model = build_model(self.method, zoo, bank)
        self.register_buffer("label_mean", torch.zeros(()))
        self.register_buffer("label_scale", torch.ones(()))
        self.familiar = Familiar()

    @property
    def size(self) -> int:
        """Its parameters."""
        model = self.model
        return (
            model.parameter_count()
            if isinstance(model, FitsItself)
            else sum(map(Tensor.numel, self.parameters()))
        )

    def admit(self, architecture: Architecture, name: str) -> None:
        """Refuse a network that this predictor cannot read."""
        self.zoo.admit(architecture, name)
        try:
            if objection := self.method.settings.objection(Traits.of([architecture])):
                raise InputError(f"it cannot read {objection}")
            for part in self.modules():
                if part is not self and callable(check := getattr(part, "admit", None)):
                    check(architecture)
        except InputError as error:
            raise InputError(f"{name} does not fit '{self.method.name}': {error}.") from None

    def calibrate(self, labels: np.ndarray, batches: Iterable[Batch] = ()) -> None:
        """Take the scale of numeric labels, and of whatever the model standardises, from the train split."""
        if any(isinstance(part, Standardise) for part in self.modules()):
            with observing(self.eval()):
                for batch in batches:
                    self.model(batch)
        loss = self.method.settings.loss
        if self.zoo.classes:
            return
        lowest, highest, coarse = labels.min(), labels.max(), _too_much_for_float32(labels)
        if loss in SIGMOID and (coarse or lowest < 0 or highest > 1):
            scale = (highest - lowest) / (1 - 2 * SIGMOID_MARGIN) or 1
            self._scale_in_float64(lowest - SIGMOID_MARGIN * scale, scale)
        elif coarse:
            self._scale_in_float64(labels.mean(), labels.std() or 1)
        elif loss == "standardised-mse":
            self.label_mean.fill_(labels.mean())
            self.label_scale.fill_(labels.std() + 1e-8)

    def _scale_in_float64(self, mean: float, scale: float) -> None:
        self.label_mean = self.label_mean.double().fill_(mean)
        self.label_scale = self.label_scale.double().fill_(scale)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        if state[f"{prefix}label_mean"].dtype == torch.float64:  # loading would round it to float32
            self._scale_in_float64(0, 1)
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
                return cast(Pretrained, self.model).pretraining_loss(cast(Networks, batch))
            raw = self.model(batch)
        raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
        if self.zoo.classes:
            return functional.cross_entropy(raw, labels.long())
        raw, target = raw[:, 0], self.scaled(labels).to(raw.dtype)
        criterion = (
            functional.binary_cross_entropy_with_logits if settings.loss == "bce" else functional.mse_loss
        )
        loss = criterion(raw.sigmoid() if settings.loss == "sigmoid-mse" else raw, target)
        if settings.ranking_weight:
            ranked = labels if labels.dtype == raw.dtype else target
            loss = loss + settings.ranking_weight * _ranking_loss(raw, ranked)
        return loss

    @torch.no_grad()
    @exact_float32()
    def predict(self, batches: Iterable[Batch]) -> np.ndarray:
        """(n,) numbers in the label's units, or (n, classes) probabilities."""
        self.eval()
        empty = self.label_mean.new_empty(0, self.zoo.targets, dtype=torch.float32)
        raw = torch.cat([empty, *(self.model(batch) for batch in batches)])
        if self.zoo.classes:
            return raw.softmax(1).cpu().numpy()
        numbers = raw.sigmoid() if self.method.settings.loss in SIGMOID else raw
        return (numbers[:, 0].to(self.label_mean.dtype) * self.label_scale + self.label_mean).cpu().numpy()

    @torch.no_grad()
    def bank(self) -> Bank:
        """The probes as they are now; empty for a method that has none."""
        routes = self.model.probes() if isinstance(self.model, Probing) else {}
        return {name: route.cpu().numpy() for name, route in routes.items()}


def _too_much_for_float32(labels: np.ndarray) -> bool:
    """Whether their differences would be lost in rounding, or their squares overflow or vanish."""
    size, spread = np.abs(labels).max(), labels.std()
    return bool(size > 1e9 or 0 < spread < max(1e-4 * size, 1e-6))


def _ranking_loss(predictions: Tensor, labels: Tensor) -> Tensor:
    """The mean, over pairs with unequal labels, of how badly the pair is ordered."""
    gaps = labels[:, None] - labels
    counted = gaps.abs() > 1e-6
    penalty = functional.softplus((predictions - predictions[:, None]) * gaps.sign())
    return (penalty * counted).sum() / counted.sum().clamp(min=1)
