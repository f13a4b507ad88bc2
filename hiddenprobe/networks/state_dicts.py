"""State dicts as arrays, and the checks on them that all families share."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from hiddenprobe.core.errors import NotFinite, WrongTensors
from hiddenprobe.networks.architecture import Shape

# Real numbers are float32 and complex ones complex64. Integers and booleans keep their types.
StateDict = dict[str, np.ndarray]
T = TypeVar("T")


def unwrapped_names(state_dict: Mapping[str, T]) -> dict[str, T]:
    """Return the tensors without the prefixes that DataParallel and torch.compile add to names."""
    wrappers = re.compile(r"(?<![^.])(module\.|_orig_mod\.)+")
    unwrapped = {wrappers.sub("", name): tensor for name, tensor in state_dict.items()}
    # A model may have a part of its own that is called "module".
    return unwrapped if len(unwrapped) == len(state_dict) else dict(state_dict)


def quoted(names: Sequence[str]) -> str:
    """Join the first few `names` in quotes, for a message."""
    shown = ", ".join(f"'{name}'" for name in names[:4])
    return f"{shown} and {len(names) - 4} more" if len(names) > 4 else shown


def no_place_for(names: Sequence[str]) -> str:
    """Return the end of a sentence that refuses these tensors, with the settings that would help."""
    return f"no place for {quoted(names)} ('ignore' leaves tensors out, and 'prefix' takes one submodule)"


def pick_tensors(state_dict: StateDict, shapes: Mapping[str, Shape]) -> list[np.ndarray]:
    """Return the tensors that `shapes` names, in its order. Each must be there, with that shape."""
    if absent := [name for name in shapes if name not in state_dict]:
        raise WrongTensors(f"it lacks {quoted(absent)}")
    for name, shape in shapes.items():
        if state_dict[name].shape != shape:
            raise WrongTensors(f"'{name}' has shape {state_dict[name].shape}, not {shape}")
    return [state_dict[name] for name in shapes]


def finite(weights: np.ndarray) -> np.ndarray:
    """Return `weights`. Raise Unreadable if any is NaN or infinite."""
    if not np.isfinite(weights).all():
        raise NotFinite(f"{np.count_nonzero(~np.isfinite(weights)):,} weights are NaN or infinite")
    return weights
