"""Take from a checkpoint the tensors that the settings `state_key`, `prefix` and `ignore` choose."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from hiddenprobe.core.errors import Unreadable, WrongTensors, listed
from hiddenprobe.io.state_dicts.arrays import LazyTensor
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.io.state_dicts.saved_objects import LazyTensors, SavedObject
from hiddenprobe.io.state_dicts.search import Candidate, find_candidates, find_state_dict, follow_key
from hiddenprobe.networks.state_dicts import quoted, unwrapped_names


class TensorSelection(NamedTuple):
    state_key: str | None = None
    prefix: str | None = None
    ignore: tuple[str, ...] | None = None
    # The settings that come from a predictor's zoo. A new checkpoint may already lack what they removed.
    inherited: Collection[str] = ()


def select(saved: SavedObject, selection: TensorSelection) -> CheckpointContents:
    """Read the chosen tensors, and no others."""
    warnings: list[str] = []
    tensors = choose(saved, selection, warnings)
    return CheckpointContents(
        {name: read_tensor(name, tensors[name]) for name in tensors}, {}, tuple(warnings)
    )


def choose(saved: SavedObject, selection: TensorSelection, warnings: list[str]) -> LazyTensors:
    """Return the chosen tensors unread, and add to `warnings`."""
    tensors = _choose_state_dict(saved, selection, warnings).tensors
    # A pattern may spell a name as it is in the file, or as it is once its prefix is gone.
    spellings = dict(zip(tensors, unwrapped_names(tensors), strict=True))
    names = _without_prefix(spellings, selection, warnings)
    for pattern in selection.ignore or ():
        ignored = {
            stored
            for stored, name in names.items()
            if any(fnmatchcase(spelling, pattern) for spelling in (stored, spellings[stored], name))
        }
        tensors = {stored: tensor for stored, tensor in tensors.items() if stored not in ignored}
        if not ignored and "ignore" not in selection.inherited:
            warnings.append(f"the pattern '{pattern}' in 'ignore' matches no tensor")
    if not (chosen := {name: tensors[stored] for stored, name in names.items() if stored in tensors}):
        raise Unreadable(
            "wrong settings", f"'ignore' leaves none of its tensors, {quoted(list(names.values()))}"
        )
    return chosen


def read_tensor(name: str, tensor: LazyTensor) -> np.ndarray:
    try:
        return tensor.read()
    except WrongTensors as error:
        raise WrongTensors(
            f"cannot read '{name}' ({error.detail}). The setting 'ignore' can leave it out"
        ) from None


def _choose_state_dict(saved: SavedObject, selection: TensorSelection, warnings: list[str]) -> Candidate:
    state_key = selection.state_key
    place = follow_key(saved, state_key) if state_key else ((), saved.root)
    if place is None:
        return _despite_absent_key(saved, selection, warnings)
    try:
        taken, others = find_state_dict(saved, *place)
    except Unreadable as error:
        if state_key and not find_candidates(saved, *place)[0]:
            raise Unreadable("wrong settings", f"{error.detail}. {_choices(saved)}") from None
        raise
    if others:
        warnings.append(
            f"the state dict at {taken.key} was taken, and not {listed([other.key for other in others], 4)}; "
            "the setting 'state_key' chooses"
        )
    if isinstance(taken.value, Mapping):
        entries = saved.entries(taken.value)
        if arrays := [
            name for name, part in entries.items() if name not in taken.tensors and saved.tensor(part)
        ]:
            warnings.append(f"the NumPy arrays beside the tensors were left out: {quoted(arrays)}")
    return taken


def _despite_absent_key(saved: SavedObject, selection: TensorSelection, warnings: list[str]) -> Candidate:
    """Return the checkpoint's only state dict if the key is a predictor's, and else refuse."""
    absent = f"no entry '{selection.state_key}'"
    if "state_key" in selection.inherited:
        taken, others = find_state_dict(saved, (), saved.root)
        if not others:
            if taken.path:
                warnings.append(f"there is {absent}, the predictor's 'state_key', so {taken.key} was taken")
            return taken
    raise Unreadable("wrong settings", f"it has {absent}. {_choices(saved)}")


def _choices(saved: SavedObject) -> str:
    candidates, _ = find_candidates(saved, (), saved.root)
    if keys := [candidate.key for candidate in candidates if candidate.path]:
        return f"The setting 'state_key' can be {listed(keys)}"
    if not candidates:
        return (
            f"No 'state_key' would find tensors among its entries, {quoted(list(saved.entries(saved.root)))}"
        )
    return (
        f"It is itself a state dict, of {quoted(list(candidates[0].tensors))}, so it needs no 'state_key'. "
        "The setting 'prefix' takes a part of it"
    )


def _without_prefix(
    spellings: dict[str, str], selection: TensorSelection, warnings: list[str]
) -> dict[str, str]:
    """Return the new name of each tensor under the prefix, by its stored name."""
    if not selection.prefix:
        return spellings
    prefix = selection.prefix.rstrip(".") + "."
    for names in (spellings, {stored: stored for stored in spellings}):
        if inside := {
            name.removeprefix(prefix): stored for stored, name in names.items() if name.startswith(prefix)
        }:
            return {stored: name for name, stored in unwrapped_names(inside).items()}
    submodules = _submodules(spellings.values())
    if "prefix" not in selection.inherited:
        raise Unreadable(
            "wrong settings",
            f"no tensor's name begins with the 'prefix' '{prefix}'. "
            + (f"Its submodules are {listed(submodules, 20)}" if submodules else "It has no submodules"),
        )
    if len({name.partition(".")[0] for name in spellings.values()}) == 1:
        warnings.append(
            f"there is no '{selection.prefix}', the predictor's 'prefix', so all tensors were taken"
        )
    return spellings


def _submodules(names: Collection[str]) -> list[str]:
    """Return the submodules at the first three levels, the outermost first."""
    parents = [name.split(".")[:-1] for name in names]
    paths = (".".join(parts[:depth]) for depth in (1, 2, 3) for parts in parents if parts)
    return [f"'{path[:100]}'" for path in dict.fromkeys(paths)]
