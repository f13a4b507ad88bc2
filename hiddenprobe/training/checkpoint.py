"""All that a fit needs to go on from the end of an epoch, as one safetensors file."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from hiddenprobe.core.storage import Location
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training.optimiser import Optimiser, SchedulerState


@dataclass
class History:
    """A row of `curve` per evaluation, and the weights of the best one."""

    curve: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    best_step: int = 0
    best_merit: tuple[float, ...] = ()
    best: dict[str, Tensor] = field(default_factory=dict)
    # The summed training loss, and its steps, since the last evaluation.
    loss: float = 0.0
    loss_steps: int = 0
    # Set when the fit paused before its end: the merit of its weights at that point.
    paused_merit: tuple[float, ...] | None = None


def save(file: Location, predictor: Predictor, optimiser: Optimiser, history: History) -> None:
    parts = {"model": predictor.state_dict(), "best": history.best}
    if optimiser.averaged is not predictor:
        parts["averaged"] = optimiser.averaged.state_dict()
    parts |= {f"adam{index}": adam.state() for index, (adam, _, _) in enumerate(optimiser.groups)}
    tensors = {
        f"{part}/{name}": each.cpu().contiguous() for part in parts for name, each in parts[part].items()
    }
    notes = json.dumps({"clock": asdict(optimiser.clock), "history": vars(history) | {"best": {}}})
    tensors["notes/json"] = torch.frombuffer(bytearray(notes.encode()), dtype=torch.uint8)
    file.write(safetensors.torch.save(tensors))


def restore(file: Location, predictor: Predictor, optimiser: Optimiser) -> History:
    """Go on from `file`. Without a whole one the fit starts over, and reaches the same result."""
    try:
        tensors = safetensors.torch.load(file.read())
    except (FileNotFoundError, safetensors.SafetensorError):
        return History()
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts[part][name] = tensor.clone()
    notes = json.loads(parts["notes"]["json"].numpy().tobytes())
    predictor.load_state_dict(parts["model"])
    if optimiser.averaged is not predictor:
        optimiser.averaged.load_state_dict(parts["averaged"])
    for index, (adam, _, _) in enumerate(optimiser.groups):
        for name, tensor in adam.state().items():
            tensor.copy_(parts[f"adam{index}"][name])
    optimiser.clock = SchedulerState(**notes["clock"])
    history = History(**notes["history"])
    history.best, history.best_merit = parts["best"], tuple(history.best_merit)
    return history
