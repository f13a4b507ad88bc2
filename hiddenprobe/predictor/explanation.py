"""Why this prediction? Each layer and each probe is left out in turn, by giving it typical responses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import Batch
from hiddenprobe.networks.trace import Trace
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.predictor.typical import TypicalTrace

OUTPUT = "output"


@dataclass(frozen=True)
class Explanation:
    """How much higher each of n predictions is than it would be without a layer, or without a probe.

    For classes that is the probability of the predicted class. Several targets add a last axis.

    Attributes:
        layer_names: The hidden layers that the method reads, and then "output".
        layers: (n, layers): the effect of each layer's responses to all probes.
        probes: (n, probes): the effect of all responses to each probe, in the order of the routes.
    """

    layer_names: list[str]
    layers: np.ndarray
    probes: np.ndarray


class LeftOut(NamedTuple):
    """The predictions for n networks: whole, and with each part left out on a further axis 1."""

    whole: np.ndarray
    without_layers: np.ndarray
    without_probes: np.ndarray


def check_explainable(predictor: Predictor) -> TypicalTrace:
    if not predictor.bank():
        raise InputError(f"'{predictor.method.name}' reads weights, and only probing methods are explained.")
    if predictor.typical is None:
        raise InputError("a predictor of format version 1 cannot explain. Fit it again.")
    return predictor.typical


def layer_names(predictor: Predictor) -> list[str]:
    """Return a distinct name for each layer that can be left out."""
    names, known = [], predictor.zoo.architecture.layer_names
    for layer in check_explainable(predictor).layer.unique().tolist():
        name = known[layer] if layer < len(known) else f"layer {layer}"
        names.append(f"{name} ({layer})" if known.count(name) > 1 or name == OUTPUT else name)
    return [*names, OUTPUT]


@torch.no_grad()
def leave_out(predictor: Predictor, batch: Batch) -> LeftOut:
    """Run the networks once, and the readout once more for each layer and each probe."""
    typical, trace = check_explainable(predictor), predictor.model.to_input(batch)
    assert isinstance(trace, Trace)
    output, hidden = typical.output.to(trace.output).expand_as(trace.output), typical.hidden_like(trace)
    probe_count, device = trace.output.shape[1], trace.output.device
    probe_of_response = torch.arange(hidden.shape[2], device=device) * probe_count // max(1, hidden.shape[2])

    def without_layers() -> Iterator[Trace]:
        for layer in typical.layer.unique().tolist():
            yield replace(trace, hidden=hidden.where((trace.layer == layer)[..., None, None], trace.hidden))
        yield replace(trace, output=output)

    def without_probes() -> Iterator[Trace]:
        for probe in range(probe_count):
            is_probe = torch.arange(probe_count, device=device) == probe
            yield replace(
                trace,
                output=output.where(is_probe[:, None], trace.output),
                hidden=hidden.where((probe_of_response == probe)[:, None], trace.hidden),
            )

    def predictions(traces: Iterator[Trace]) -> np.ndarray:
        return np.stack([predictor.predict([changed]) for changed in traces], 1)

    return LeftOut(predictor.predict([trace]), predictions(without_layers()), predictions(without_probes()))


def joined(batches: Sequence[LeftOut]) -> LeftOut:
    return LeftOut(*map(np.concatenate, zip(*batches, strict=True)))


def explanation_of(predictor: Predictor, left_out: LeftOut) -> Explanation:
    whole, *without = left_out
    effects = [whole[:, None] - predictions for predictions in without]
    if predictor.task.classes:
        effects = [by_class[np.arange(len(whole)), :, whole.argmax(1)] for by_class in effects]
    return Explanation(layer_names(predictor), *effects)
