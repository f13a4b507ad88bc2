"""A method's model, with all that turns its outputs into predictions."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.methods.base import Batch, Objective
from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.sizing import sized
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.predictor.range_detector import RangeDetector
from hiddenprobe.predictor.typical import TypicalTrace
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.tasks.calibration import Calibration
from hiddenprobe.tasks.regression import squeezed_into
from hiddenprobe.tasks.task import LossOptions, Scores
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.properties import ZooProperties


class FitRecord(Settings):
    """What a predictor remembers of its fit. Version 1 of the format stored none of it."""

    target: str | None = None  # the column of a folder zoo's labels, if there is only one
    label_moments: tuple[float, float] | None = None  # the mean and standard deviation of one numeric target
    is_cross_validated: bool = False  # whether its "val" scores are over all the rows that it was trained on
    scores: dict[str, Scores] = Field(default_factory=dict)  # by split
    curve: list[dict[str, int | float | None]] = Field(default_factory=list)


class Predictor(nn.Module):
    """A model, its task and its range detector. The model predicts (label - label_mean) / label_scale.

    Those two are float32, or float64 for labels that float32 or the loss cannot take as they are. Labels are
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
        self.register_buffer("label_mean", torch.zeros(self.task.label_shape))
        self.register_buffer("label_scale", torch.ones(self.task.label_shape))
        self.familiar = RangeDetector()
        self.register_load_state_dict_pre_hook(Predictor._before_loading)
        # These are known once the fit has ended, and so are no part of the state dict.
        self.calibration: Calibration | None = None
        self.typical: TypicalTrace | None = None
        self.record = FitRecord()

    @property
    def size(self) -> int:
        """The model's number of parameters."""
        return self.model.parameter_count()

    @property
    def objective(self) -> Objective:
        return Objective(self.task, self.loss_options, self.label_mean, self.label_scale)

    def check_compatible(self, architecture: Architecture, name: str) -> None:
        """Raise InputError, naming the network `name`, if this predictor cannot read it."""
        self.zoo.family.check_compatible(architecture, self.zoo.architecture, name)
        try:
            if reason := self.method.settings.unsupported_reason(ZooProperties.of([architecture])):
                raise InputError(f"it cannot read {reason}")
            self.model.check_compatible(architecture)
        except InputError as error:
            raise InputError(f"{name} does not fit '{self.method.name}': {error}.") from None

    def calibrate(self, labels: np.ndarray, batches: Iterable[Batch] = ()) -> None:
        """Take the scale of the labels, and of the model's inputs, from the train split."""
        self.model.calibrate(batches)
        scaling = self.task.label_scaling(labels, self.loss_options)
        if scaling.needs_float64:
            self._use_float64()
        self.label_mean.copy_(torch.tensor(scaling.mean, dtype=torch.float64))
        self.label_scale.copy_(torch.tensor(scaling.scale, dtype=torch.float64))

    def _use_float64(self) -> None:
        self.label_mean, self.label_scale = self.label_mean.double(), self.label_scale.double()

    def _before_loading(self, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
        if state[f"{prefix}label_mean"].dtype == torch.float64:  # loading would round it to float32
            self._use_float64()

    def scaled(self, labels: Tensor) -> Tensor:
        """Return what the model is to predict for these labels."""
        return (labels - self.label_mean) / self.label_scale

    def forward(self, batch: Batch, labels: Tensor, pretraining: bool = False) -> Tensor:
        """Return the batch's mean training loss, computed at the method's `precision`."""
        return self.loss(batch, labels, pretraining, self.method.settings.precision == "bfloat16")

    def loss(self, batch: Batch, labels: Tensor, pretraining: bool, in_bfloat16: bool = False) -> Tensor:
        # Inside a caller's own autocast, cached casts of the weights would outlive the step.
        device_type = "cuda" if labels.is_cuda else "cpu"
        with torch.autocast(device_type, torch.bfloat16, in_bfloat16, cache_enabled=False):
            if pretraining:
                return self.model.pretraining_loss(cast(NetworkBatch, batch))
            raw = self.model(batch)
        raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
        return self.task.loss(raw, labels, self.scaled(labels), self.loss_options)

    def predict(self, batches: Iterable[Batch]) -> np.ndarray:
        """Return predictions as `Task.decode` does: numbers in the label's units, or probabilities."""
        return self.decode(self.raw_outputs(batches))

    @torch.no_grad()
    @exact_float32()
    def raw_outputs(self, batches: Iterable[Batch]) -> Tensor:
        self.eval()
        empty = self.label_mean.new_empty(0, self.zoo.targets, dtype=torch.float32)
        return torch.cat([empty, *map(self.model, batches)])

    @torch.no_grad()
    @exact_float32()
    def predict_and_embed(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return what `predict` does for one batch, and its (B, width) embeddings."""
        self.eval()
        features = self.model.forward_features(batch)
        embeddings = self.model.forward_head(features, pre_logits=True)
        return self.decode(self.model.forward_head(features)), embeddings.cpu().numpy()

    def decode(self, raw: Tensor) -> np.ndarray:
        raw = raw.to(self.label_mean.device, torch.promote_types(raw.dtype, torch.float32))
        if self.calibration and self.calibration.temperatures:
            raw = raw / raw.new_tensor(self.calibration.temperatures)
        predictions = self.objective.decode(raw)
        return squeezed_into(predictions, *self.zoo.label_range) if self.zoo.label_range else predictions

    @torch.no_grad()
    def is_familiar(self, model_input: Batch) -> np.ndarray:
        """Return (B,): whether each network is like those of the zoo, in size and in what the model sees."""
        is_in_range, is_known = self.familiar(model_input), self.model.is_familiar(model_input)
        return (is_in_range if is_known is None else is_in_range & is_known).cpu().numpy()

    def interval(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        ends = self.calibration and self.calibration.interval(predictions)
        if ends and self.zoo.label_range:
            return ends[0].clip(*self.zoo.label_range), ends[1].clip(*self.zoo.label_range)
        return ends or None

    def bank(self) -> Bank:
        """Return the probes as they are now. It is empty for a method that has none."""
        return self.model.bank()
