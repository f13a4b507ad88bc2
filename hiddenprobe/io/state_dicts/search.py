"""Find the state dict among all else that a checkpoint holds."""

import re
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from hiddenprobe.core.errors import Unreadable, listed
from hiddenprobe.io.state_dicts.contents import NoNetwork, TrainingState
from hiddenprobe.io.state_dicts.saved_objects import LazyTensors, SavedObject, has_layer_names, has_matrix

MAX_DEPTH = 12
USUAL_KEYS = ("state_dict", "model", "model_state_dict")
TRAINING_STATE = re.compile(
    r"optimi[sz]er|schedul|random_?state|(?<![a-z])(optims?|(grad|loss)?scaler|rngs?)(?![a-z])", re.IGNORECASE
)
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?|avg|shadow)(?![a-z])|EMA|Ema")

KeyPath = tuple[str, ...]


class Candidate(NamedTuple):
    """A mapping that holds tensors, or a whole module."""

    path: KeyPath
    value: Any
    tensors: LazyTensors

    @property
    def key(self) -> str:
        """What messages call it."""
        return f"'{'.'.join(self.path)[:200]}'" if self.path else "its top level"


def find_state_dict(saved: SavedObject, path: KeyPath, top: Any) -> tuple[Candidate, list[Candidate]]:
    """Return the state dict in `top`, which lies at `path`, and the others that were passed over."""
    candidates, has_training_state = find_candidates(saved, path, top)
    if not candidates:
        where = f"'{'.'.join(path)}'" if path else "it"
        if has_training_state:
            raise TrainingState(
                "no network", f"{where} holds the state of an optimiser or the like, but no state dict"
            )
        raise NoNetwork("wrong tensors", f"{where} holds no state dict: no tensors with names are in it")
    networks = [candidate for candidate in candidates if has_layer_names(candidate.tensors)]
    matrices = [candidate for candidate in candidates if has_matrix(candidate.tensors)]
    likely = networks or matrices or candidates
    raw = [candidate for candidate in likely if not AVERAGED.search(".".join(candidate.path[len(path) :]))]

    usual_path, usual_value = _usual_place(saved, path, top)
    usual = next((candidate for candidate in candidates if candidate.value is usual_value), None)
    # Loose tensors beside a nested state dict, such as a loss, are not the network.
    wraps_one = any(candidate.path[: len(usual_path)] == usual_path for candidate in likely)
    if usual and (any(usual is candidate for candidate in likely) or not wraps_one):
        taken = usual._replace(path=usual_path)
    elif len(likely) == 1 or len(raw) == 1:
        taken = (raw or likely)[0]
    else:
        raise (Unreadable if networks else NoNetwork)(
            "wrong tensors",
            f"it holds several state dicts: {listed([candidate.key for candidate in likely])}. "
            "Say which in the setting 'state_key'",
        )
    others = {id(other): other for other in networks + [other for other in matrices if other.path != path]}
    return taken, [other for other in others.values() if other.value is not taken.value]


def find_candidates(saved: SavedObject, top_path: KeyPath, top: Any) -> tuple[list[Candidate], bool]:
    """Return all that holds tensors, the shallowest first, and whether any training state was passed over."""
    candidates, has_training_state = [], False
    queue, visited = deque([(top_path, top)]), set[int]()
    while queue:
        path, value = queue.popleft()
        parts = saved.container(value)
        if (identity := id(value if parts is None else parts)) in visited:
            continue
        visited.add(identity)
        if (tensors := saved.module_tensors(value)) is not None:
            if tensors:
                candidates.append(Candidate(path, value, tensors))
            continue
        is_optimiser = isinstance(parts, Mapping) and "param_groups" in parts
        if isinstance(parts, Mapping) and not is_optimiser and (tensors := saved.own_tensors(parts)):
            candidates.append(Candidate(path, value, tensors))
        if len(path) - len(top_path) == MAX_DEPTH:
            continue
        for key, part in saved.entries(value).items():
            if isinstance(part, str | bytes | int | float | None) or saved.tensor(part):
                continue
            if key not in USUAL_KEYS and (is_optimiser or TRAINING_STATE.search(key)):
                has_training_state = True
            else:
                queue.append(((*path, key), part))
    return candidates, has_training_state


def _usual_place(saved: SavedObject, path: KeyPath, value: Any) -> tuple[KeyPath, Any]:
    """Follow the keys that training scripts most often use. The value is None if two of them compete."""
    for _ in USUAL_KEYS:
        entries = saved.entries(value)
        keys = [
            key
            for key in USUAL_KEYS
            if not isinstance(entries.get(key), str | int | float | list | tuple | None)
            and not saved.tensor(entries[key])
        ]
        direct = [
            key for key in keys if isinstance(entries[key], Mapping) and saved.own_tensors(entries[key])
        ]
        if len({id(entries[key]) for key in direct}) > 1:
            return path, None
        if not keys:
            break
        key = (direct or keys)[0]
        path, value = (*path, key), entries[key]
    return path, value


def follow_key(saved: SavedObject, state_key: str) -> tuple[KeyPath, Any] | None:
    """Return the path and the value that a dotted key leads to, if any. A key may itself contain dots."""
    path, value, rest = KeyPath(), saved.root, f"{state_key}."
    while rest:
        entries = saved.entries(value)
        if isinstance(saved.container(value), list | tuple):
            entries |= {str(int(index) - len(entries)): part for index, part in entries.items()}
        if not (keys := [key for key in entries if rest.startswith(f"{key}.")]):
            return None
        key = max(keys, key=len)
        path, value, rest = (*path, key), entries[key], rest[len(key) + 1 :]
    return path, value
