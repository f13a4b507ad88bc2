"""Adam with its schedule, clipping and weight average."""

import copy
import math
from dataclasses import dataclass

import torch

from hiddenprobe.methods.base import Pretrained
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training.compiling import compile_parts
from hiddenprobe.zoo.builders.adam import Adam


@dataclass
class SchedulerState:
    """How far a fit has come: all that the learning rate depends on."""

    step: int = 0
    cuts: int = 0  # times that a plateau has lowered the rate
    stalled: int = 0  # evaluations since the last gain or cut
    peak: float | None = None


class Optimiser:
    def __init__(self, predictor: Predictor, total_steps: int) -> None:
        self.settings = settings = predictor.method.settings
        self.total_steps = total_steps
        self.clock, model = SchedulerState(), predictor.model
        self.pretraining_steps = int(model.share * total_steps) if isinstance(model, Pretrained) else 0
        self.buffers = list(predictor.buffers())
        self.parameters = list(predictor.parameters())
        named = list(predictor.named_parameters())
        probes = [tensor for name, tensor in named if name.startswith("model.probes.")]
        readout = [tensor for name, tensor in named if not name.startswith("model.probes.")]
        # Each group of parameters, with its highest and lowest rate.
        self.groups = [(Adam(readout, settings.weight_decay, settings.amsgrad), settings.lr, settings.min_lr)]
        if probes and isinstance(settings, ProbingSettings):
            floor = settings.min_lr if settings.probe_min_lr is None else settings.probe_min_lr
            self.groups.append((Adam(probes), settings.probe_lr or settings.lr, floor))
        self.last_rate = settings.lr
        # The predictor that is evaluated and kept.
        self.averaged = copy.deepcopy(predictor) if settings.ema else predictor
        if settings.compile:  # after the copy, which could not share compiled parts
            compile_parts(predictor)

    @property
    def pretraining(self) -> bool:
        return self.clock.step < self.pretraining_steps

    def rate(self, peak: float, floor: float) -> float:
        """Pretraining, where a method has any, runs through a schedule of its own."""
        start, end = (
            (0, self.pretraining_steps) if self.pretraining else (self.pretraining_steps, self.total_steps)
        )
        settings, step, floor = self.settings, self.clock.step - start, min(floor, peak)
        warmup = max(settings.warmup_steps, int(settings.warmup_share * (end - start)))
        if step < warmup:
            return settings.warmup_lr + (peak - settings.warmup_lr) * step / warmup
        if settings.schedule == "cosine":
            done = (step - warmup) / max(1, end - start - warmup)
            return floor + (peak - floor) * (1 + math.cos(math.pi * done)) / 2
        return max(floor, peak * settings.plateau_factor**self.clock.cuts)

    def step(self) -> None:
        """Apply and clear the gradients."""
        if self.settings.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
        for adam, peak, floor in reversed(self.groups):
            self.last_rate = self.rate(peak, floor)
            adam.step(self.last_rate)
        self.clock.step += 1
        if self.settings.ema:
            with torch.no_grad():
                torch._foreach_lerp_(
                    list(self.averaged.parameters()), list(self.parameters), 1 - self.settings.ema
                )
                torch._foreach_copy_(list(self.averaged.buffers()), self.buffers)

    def observe(self, score: float) -> None:
        """Tell the plateau schedule a validation score."""
        clock = self.clock
        if self.pretraining:
            return
        if clock.peak is None or score > clock.peak:
            clock.peak, clock.stalled = score, 0
        elif self.settings.schedule == "plateau":
            clock.stalled += 1
            if clock.stalled > self.settings.plateau_patience:
                clock.cuts, clock.stalled = clock.cuts + 1, 0
