"""One whole training step of ours, beside the same step done the published way."""

import copy
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import baselines
from benchmarks.archives import wild_park_config
from benchmarks.modules import CnnModule, SirenModule
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, small_cnn
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture, siren
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.networks.registry import layout_of
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.steps import take_step
from hiddenprobe.training.trainer import new_predictor
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.published import transformers, wild_park


@dataclass(frozen=True)
class BenchmarkCase:
    """A method, the networks that it reads, and its forward pass as published."""

    method: str
    architecture: Callable[[np.random.Generator], Architecture]
    baseline: Callable[[Any, Sequence[Any]], Tensor]
    classes: tuple[str, ...] | None = None


def _small_cnn(rng: np.random.Generator) -> CnnArchitecture:
    return small_cnn(1, 32, str(rng.choice(["relu", "tanh"])), 10)


def wild_park_cnn(rng: np.random.Generator) -> CnnArchitecture:
    return wild_park.architecture(wild_park_config(rng))


CASES = {
    "inr-probegen": BenchmarkCase(
        "probegen", lambda rng: siren(1, 0.5), baselines.probegen, tuple("0123456789")
    ),
    "inr-hiddenprobe": BenchmarkCase(
        "hiddenprobe-perprobe", lambda rng: siren(1, 0.5), baselines.per_probe, tuple("0123456789")
    ),
    "cnn-probegen": BenchmarkCase("probegen", _small_cnn, baselines.probegen),
    "cnn-hiddenprobe": BenchmarkCase("hiddenprobe-cnn", _small_cnn, baselines.cnn_fusion),
    "wp-probegen": BenchmarkCase("probegen", wild_park_cnn, baselines.probegen),
    "transformer-hiddenprobe": BenchmarkCase(
        "hiddenprobe-transformer", lambda rng: transformers.NETWORKS["mnist"], baselines.channel_tokens
    ),
}


def draw_targets(
    architectures: Sequence[Architecture], device: torch.device
) -> tuple[list[Any], NetworkBatch]:
    """Return the same random networks twice: as the published code holds them, and as our batch."""
    targets: list[Any] = []
    layouts, weights, padding = [], [], choose_padding(Counter(architectures), 2.0)
    for architecture in architectures:
        if isinstance(architecture, MlpArchitecture | CnnArchitecture):
            targets.append(
                (
                    SirenModule(architecture)
                    if isinstance(architecture, MlpArchitecture)
                    else CnnModule(architecture)
                ).to(device)
            )
            tensors = list(targets[-1].parameters())
        else:
            targets.append(
                {
                    name: torch.randn(shape, device=device) / 5
                    for name, shape in architecture.tensors().items()
                }
            )
            tensors = list(targets[-1].values())
        layouts.append(layout_of(architecture.model_dump_json(), padding.slots(architecture)))
        weights.append(
            layouts[-1].pad(torch.cat([tensor.flatten() for tensor in tensors]).detach().cpu().numpy())
        )
    return targets, NetworkBatch.of(layouts, weights).to(device)


class PairedSteps:
    """Our training step and the published one, on equal parameters and the same batch."""

    def __init__(
        self, case: BenchmarkCase, device: torch.device, networks: int = 32, **settings: Any
    ) -> None:
        rng = np.random.default_rng(0)
        architectures = [case.architecture(rng) for _ in range(networks)]
        method = resolve_method(case.method, {"precision": "float32", "loss": "mse", **settings})
        zoo = ZooInfo.of(set(architectures), stored_task(case.classes))
        self.case, self.predictor = case, new_predictor(method, zoo, None, 0).to(device)
        # Layers that start at zero would hide those before them.
        for tensor in self.predictor.model.readout.parameters():  # type: ignore[union-attr]
            tensor.data += 0.01 * torch.randn_like(tensor)
        self.targets, self.batch = draw_targets(architectures, device)
        self.labels = torch.randint(10, (networks,), device=device) / (1 if case.classes else 10)
        self.optimiser = Optimiser(self.predictor, 10**9)
        self.theirs = copy.deepcopy(self.predictor.model)
        self.their_tensors = list(self.theirs.parameters())
        if case.baseline is baselines.channel_tokens:
            baselines.use_pytorch_blocks(self.theirs)
        self.adam = torch.optim.Adam(self.their_tensors, method.settings.lr)

    def _their_loss(self) -> Tensor:
        raw = self.case.baseline(self.theirs, self.targets)
        if self.case.classes:
            return functional.cross_entropy(raw, self.labels.long())
        return functional.mse_loss(raw[:, 0], self.labels)

    def check(self) -> None:
        """Assert that both give the same loss and gradients to probes and readout, without dropout."""
        results = []
        for model, loss, tensors in (
            (
                self.predictor,
                lambda: self.predictor(self.batch, self.labels),
                list(self.predictor.parameters()),
            ),
            (self.theirs, self._their_loss, self.their_tensors),
        ):
            model.eval()
            value = loss()
            grads = [grad.flatten() for grad in torch.autograd.grad(value, tensors, materialize_grads=True)]
            probes = len(list(self.theirs.probes.parameters()))  # type: ignore[union-attr]
            results.append([value.detach(), torch.cat(grads[:probes]), torch.cat(grads[probes:])])
            model.train()
        for name, ours, theirs in zip(
            ("loss", "probe gradients", "readout gradients"), *results, strict=True
        ):
            # A rounding error can flip a ReLU or a maximum, so gradients are compared as wholes.
            relative_error = float((ours - theirs).norm() / theirs.norm())
            if not relative_error < (1e-4 if name == "loss" else 5e-3):
                raise AssertionError(f"the {name} differ by {relative_error:.2g} of their size")

    def ours(self) -> None:
        take_step(self.predictor, self.optimiser, self.batch, self.labels)

    def baseline(self) -> None:
        self.adam.zero_grad()
        self._their_loss().backward()
        if clip := self.predictor.method.settings.clip:
            torch.nn.utils.clip_grad_norm_(self.their_tensors, clip)
        self.adam.step()

    def flops(self) -> int:
        """Return the floating-point operations in our step's matrix products and convolutions."""
        with FlopCounterMode(display=False) as counter:
            self.ours()
        return counter.get_total_flops()


def time_interleaved(
    functions: Sequence[Callable[[], object]], device: torch.device, seconds: float, rounds: int = 3
) -> list[float]:
    """Return each function's median milliseconds, over at least `rounds` rounds of all in turn."""
    times: list[list[float]] = [[] for _ in functions]
    deadline = time.monotonic() + seconds
    while len(times[0]) < rounds or time.monotonic() < deadline:
        for function, function_times in zip(functions, times, strict=True):
            # A quick one is repeated, as in training, rather than always met with the other's cold cache.
            start = time.perf_counter()
            while (now := time.perf_counter()) - start < 0.1:
                function()
                if device.type == "cuda":
                    torch.cuda.synchronize()
                function_times.append(1000 * (time.perf_counter() - now))
    return [statistics.median(function_times) for function_times in times]


def matmul_rate(device: torch.device) -> float:
    """Return the floating-point operations a millisecond of a large float32 matrix product."""
    side = 8192 if device.type == "cuda" else 1536
    a, out = torch.randn(2, side, side, device=device)
    return 2 * side**3 / time_interleaved([lambda: torch.mm(a, a, out=out)], device, 1)[0]
