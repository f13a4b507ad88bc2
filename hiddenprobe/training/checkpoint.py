"""All that a fit needs to go on from the end of an epoch, as one safetensors file."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from hiddenprobe.core.migrations import ADAM_NAMES, HISTORY_NAMES, SCHEDULER_NAMES
from hiddenprobe.core.storage import Location
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training.optimiser import Optimiser, SchedulerState


@dataclass
class History:
    """The course of a fit: a row of `curve` for each evaluation, and the weights of the best one."""

    curve: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    best_step: int = 0
    best_selection_score: tuple[float, ...] = ()
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    # The summed training loss, and its steps, since the last evaluation.
    loss_sum: float = 0.0
    loss_steps: int = 0
    # Set when the fit paused before its end, for its weights at that point.
    paused_selection_score: tuple[float, ...] | None = None
    fallback: str | None = None  # why the fast path was tried and not used
    probe_warning: str | None = None  # set if the first probes all get one response

    @property
    def warnings(self) -> list[str]:
        return [warning for warning in (self.fallback, self.probe_warning) if warning]


def save(file: Location, predictor: Predictor, optimiser: Optimiser, history: History) -> None:
    sections = {"model": predictor.state_dict(), "best": history.best_weights, **_adam_state(optimiser)}
    if optimiser.averaged is not predictor:
        sections["averaged"] = optimiser.averaged.state_dict()
    tensors = {
        f"{section}/{name}": tensor.cpu().contiguous()
        for section, state in sections.items()
        for name, tensor in state.items()
    }
    notes = {
        "clock": _to_stored(optimiser.scheduler, SCHEDULER_NAMES),
        "history": _to_stored(replace(history, best_weights={}), HISTORY_NAMES),
    }
    tensors["notes/json"] = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
    file.write(safetensors.torch.save(tensors))


def restore(file: Location, predictor: Predictor, optimiser: Optimiser) -> History:
    """Go on from `file`. Without a whole one the fit starts over, and reaches the same result."""
    try:
        tensors = safetensors.torch.load(file.read())
    except (FileNotFoundError, safetensors.SafetensorError):
        return History()
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        section, _, name = key.partition("/")
        sections[section][name] = tensor.clone()
    predictor.load_state_dict(sections["model"])
    if optimiser.averaged is not predictor:
        optimiser.averaged.load_state_dict(sections["averaged"])
    for section, state in _adam_state(optimiser).items():
        for name, tensor in state.items():
            tensor.copy_(sections[section][name])
    notes = json.loads(sections["notes"]["json"].numpy().tobytes())
    optimiser.scheduler = SchedulerState(**_from_stored(notes["clock"], SCHEDULER_NAMES))
    history = History(**_from_stored(notes["history"], HISTORY_NAMES))
    history.best_weights = sections["best"]
    history.best_selection_score = tuple(history.best_selection_score)
    return history


def _adam_state(optimiser: Optimiser) -> dict[str, dict[str, Tensor]]:
    """Return AdamW's own tensors under the file's names, such as "mean3" in "adam0"."""
    return {
        f"adam{group_index}": {
            f"{ADAM_NAMES.get(name, name)}{index}": tensor
            for index, parameter in enumerate(group.parameters)
            for name, tensor in optimiser.state[parameter].items()
        }
        for group_index, group in enumerate(optimiser.groups)
    }


def _to_stored(record: object, stored_names: dict[str, str]) -> dict[str, Any]:
    return {stored_names.get(name, name): value for name, value in vars(record).items()}


def _from_stored(stored: dict[str, Any], stored_names: dict[str, str]) -> dict[str, Any]:
    field_names = {stored_name: name for name, stored_name in stored_names.items()}
    return {field_names.get(name, name): value for name, value in stored.items()}
