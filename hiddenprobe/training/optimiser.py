"""AdamW with its learning rate schedule, gradient clipping and weight average."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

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
        self.adamw = torch.optim.AdamW(
            [
                {
                    "params": group.parameters,
                    "lr": group.lr,
                    "weight_decay": group.weight_decay,
                    "amsgrad": group.amsgrad,
                }
                for group in self.groups
            ],
            fused=True,
        )
        self._create_state()
        self.last_lr = self.groups[0].lr  # the first group's learning rate in the latest step
        # The predictor that is evaluated and kept.
        self.averaged = copy.deepcopy(predictor) if settings.ema else predictor
        if settings.compile:  # after the copy, which could not share compiled parts
            compile_parts(predictor)

    def _create_state(self) -> None:
        """Give every parameter its state now. AdamW waits for a gradient, but a state file holds them all."""
        for group in self.groups:
            for parameter in group.parameters:
                state = self.adamw.state[parameter]
                state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
                if group.amsgrad:
                    state["max_exp_avg_sq"] = torch.zeros_like(parameter)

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
        for rate, options in zip(rates, self.adamw.param_groups, strict=True):
            options["lr"], options["capturable"] = rate, is_capturing
        self.adamw.step()
        self.adamw.zero_grad()
        if self.settings.ema:
            update_average = get_ema_multi_avg_fn(self.settings.ema)
            update_average(list(self.averaged.parameters()), list(self.parameters), None)
            for averaged, current in zip(self.averaged.buffers(), self.buffers, strict=True):
                averaged.copy_(current)

    def changing_tensors(self) -> list[Tensor]:
        """Return every tensor that a step may change."""
        state = [tensor for tensors in self.adamw.state.values() for tensor in tensors.values()]
        averages = [*self.averaged.parameters(), *self.averaged.buffers()] if self.settings.ema else []
        return [*self.parameters, *self.buffers, *state, *averages]

    def mean_gradients(self) -> list[Tensor]:
        """Return Adam's moving average of each parameter's gradient."""
        return [tensors["exp_avg"] for tensors in self.adamw.state.values()]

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
