"""AdamW with its learning rate schedule, gradient clipping and weight average."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.swa_utils import get_ema_multi_avg_fn

from hiddenprobe.methods.base import ParameterGroup
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training.compiling import compile_parts


@dataclass
class SchedulerState:
    """How far a fit has come: all that the learning rate depends on."""

    step: int = 0
    lr_reductions: int = 0  # by the plateau schedule
    bad_evaluations: int = 0  # since the last gain or reduction
    best_score: float | None = None


class Optimiser:
    """All that turns a predictor's gradients into new weights. The predictor must be on its device."""

    def __init__(self, predictor: Predictor, total_steps: int) -> None:
        self.settings = settings = predictor.method.settings
        self.total_steps = total_steps
        self.pretraining_steps = int(predictor.model.pretraining_fraction * total_steps)
        self.scheduler = SchedulerState()
        self.parameters, self.buffers = list(predictor.parameters()), list(predictor.buffers())
        self.groups = predictor.model.parameter_groups(settings)
        self.state: dict[Tensor, dict[str, Tensor]] = {
            parameter: _new_state(parameter, group.amsgrad)
            for group in self.groups
            for parameter in group.parameters
        }
        self.last_lr = self.groups[0].lr  # the first group's learning rate in the latest step
        # The predictor that is evaluated and kept.
        self.averaged = copy.deepcopy(predictor) if settings.ema else predictor
        if settings.compile:  # after the copy, which could not share compiled parts
            compile_parts(predictor)

    @property
    def pretraining(self) -> bool:
        return self.scheduler.step < self.pretraining_steps

    def learning_rate(self, max_lr: float, min_lr: float) -> float:
        """Return a group's learning rate for the next step. Pretraining has a schedule of its own."""
        if self.pretraining:
            start, end = 0, self.pretraining_steps
        else:
            start, end = self.pretraining_steps, self.total_steps
        settings, step, min_lr = self.settings, self.scheduler.step - start, min(min_lr, max_lr)
        warmup_steps = max(settings.warmup_steps, int(settings.warmup_share * (end - start)))
        if step < warmup_steps:
            return settings.warmup_lr + (max_lr - settings.warmup_lr) * step / warmup_steps
        if settings.schedule == "cosine":
            progress = (step - warmup_steps) / max(1, end - start - warmup_steps)
            return min_lr + (max_lr - min_lr) * (1 + math.cos(math.pi * progress)) / 2
        return max(min_lr, max_lr * settings.plateau_factor**self.scheduler.lr_reductions)

    def step(self) -> None:
        """Apply and clear the gradients, at the schedule's next learning rates."""
        self.apply(self.advance())

    def advance(self) -> list[float]:
        """Move the schedule on by a step, and return that step's learning rate for each group."""
        rates = [self.learning_rate(group.lr, group.min_lr) for group in self.groups]
        self.scheduler.step += 1
        self.last_lr = rates[0]
        return rates

    def apply(self, rates: Sequence[float | Tensor]) -> None:
        """Apply and clear the gradients. Given rates on the device, a CUDA graph can record this."""
        if self.settings.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
        is_capturing = self.parameters[0].is_cuda and torch.cuda.is_current_stream_capturing()
        for rate, group in zip(rates, self.groups, strict=True):
            self._update(group, rate, is_capturing)
        if self.settings.ema:
            update_average = get_ema_multi_avg_fn(self.settings.ema)
            update_average(list(self.averaged.parameters()), list(self.parameters), None)
            for averaged, current in zip(self.averaged.buffers(), self.buffers, strict=True):
                averaged.copy_(current)

    @torch.no_grad()
    def _update(self, group: ParameterGroup, rate: float | Tensor, is_capturing: bool) -> None:
        """The class `AdamW` calls the same function, with bookkeeping that takes 5% of a small step."""
        parameters: list[Tensor] = [parameter for parameter in group.parameters if parameter.grad is not None]
        states = [self.state[parameter] for parameter in parameters]
        adamw(
            parameters,
            [cast(Tensor, parameter.grad) for parameter in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [state["max_exp_avg_sq"] for state in states if group.amsgrad],
            [state["step"] for state in states],
            capturable=is_capturing,
            fused=True,
            amsgrad=group.amsgrad,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=group.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None

    def changing_tensors(self) -> list[Tensor]:
        """Return every tensor that a step may change."""
        state = [tensor for tensors in self.state.values() for tensor in tensors.values()]
        averages = [*self.averaged.parameters(), *self.averaged.buffers()] if self.settings.ema else []
        return [*self.parameters, *self.buffers, *state, *averages]

    def mean_gradients(self) -> list[Tensor]:
        """Return Adam's moving average of each parameter's gradient."""
        return [tensors["exp_avg"] for tensors in self.state.values()]

    def observe(self, score: float) -> None:
        """Tell the plateau schedule a validation score. Higher is better."""
        if self.pretraining:
            return
        scheduler = self.scheduler
        if scheduler.best_score is None or score > scheduler.best_score:
            scheduler.best_score, scheduler.bad_evaluations = score, 0
        elif self.settings.schedule == "plateau":
            scheduler.bad_evaluations += 1
            if scheduler.bad_evaluations > self.settings.plateau_patience:
                scheduler.lr_reductions += 1
                scheduler.bad_evaluations = 0


def _new_state(parameter: Tensor, amsgrad: bool) -> dict[str, Tensor]:
    names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * amsgrad]
    step = torch.zeros((), dtype=torch.float32, device=parameter.device)
    return {"step": step} | {name: torch.zeros_like(parameter) for name in names}
