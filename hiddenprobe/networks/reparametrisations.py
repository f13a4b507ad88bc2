"""Weight norm, spectral norm and pruning, which store a weight under other names, in old and new forms."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.state_dicts import StateDict

# Each form's kind, and the names of its parts for the weight "{}". Forms of one kind have the same parts.
FORMS = (
    ("pruning", ("{}_orig", "{}_mask")),
    ("weight norm", ("{}_v", "{}_g")),
    ("weight norm", ("parametrizations.{}.original1", "parametrizations.{}.original0")),
    ("spectral norm", ("{}_orig", "{}_u", "{}_v")),
    (
        "spectral norm",
        ("parametrizations.{}.original", "parametrizations.{}.0._u", "parametrizations.{}.0._v"),
    ),
)


class Reparametrised(NamedTuple):
    kind: str
    parts: tuple[str, ...]  # the first has the weight's shape


def find(names: Collection[str]) -> dict[str, Reparametrised]:
    """Return each weight that these tensors stand for, by the name that it would have alone."""
    found = {}
    for kind, patterns in FORMS:
        before, _, after = patterns[0].partition("{}")
        for name in names:
            if not name.endswith(after):
                continue
            parent, dot, weight = name.removesuffix(after).rpartition(".")
            layer = (parent + dot).removesuffix(before)
            parts = tuple(layer + pattern.format(weight) for pattern in patterns)
            if layer + weight not in names and all(part in names for part in parts):
                found[layer + weight] = Reparametrised(kind, parts)
    return found


def folded(state_dict: StateDict, keep: Collection[str] = ()) -> StateDict:
    """Return the state dict with plain weights, as a model in evaluation mode would compute them.

    A form stays if `keep` has all of its parts, or if their shapes show that it is something else.
    """
    state_dict, has_changed = dict(state_dict), True
    while has_changed:  # a part may itself be pruned
        has_changed = False
        for name, (kind, parts) in find(state_dict).items():
            if all(part in keep for part in parts) or not all(part in state_dict for part in parts):
                continue
            with np.errstate(all="ignore"):
                weight = _weight(kind, *(state_dict[part] for part in parts))
            if weight is not None:
                for part in parts:
                    del state_dict[part]
                state_dict[name], has_changed = weight.astype(np.float32), True
    return state_dict


def in_form_of(state_dict: StateDict, shapes: Mapping[str, Shape]) -> StateDict:
    """Return the state dict with each weight in the form of a model whose tensors have these `shapes`."""
    wanted, state_dict = find(shapes), dict(state_dict)
    for name, stored in find(state_dict).items():
        if name in wanted and wanted[name].kind == stored.kind:
            state_dict |= dict(zip(wanted[name].parts, list(map(state_dict.pop, stored.parts)), strict=True))
    state_dict = folded(state_dict, keep=shapes)
    for name, (kind, parts) in wanted.items():
        if name not in state_dict or state_dict[name].shape != shapes[parts[0]]:
            continue
        # No spectral norm gives an arbitrary weight, so that case is left to be refused.
        if kind == "pruning":
            weight = state_dict.pop(name)
            state_dict |= {parts[0]: weight, parts[1]: np.ones_like(weight)}
        elif kind == "weight norm":
            weight = state_dict.pop(name)
            norms = _norms(weight, shapes[parts[1]])
            state_dict |= {parts[0]: np.where(norms > 0, weight, 1), parts[1]: norms}
    return state_dict


def _weight(kind: str, original: np.ndarray, *others: np.ndarray) -> np.ndarray | None:
    if kind == "pruning":
        return original * others[0] if others[0].shape == original.shape else None
    if kind == "weight norm":
        (lengths,) = others
        sides = zip(lengths.shape, original.shape, strict=False)
        if lengths.ndim not in (0, original.ndim) or any(side not in (1, full) for side, full in sides):
            return None
        return original * (lengths / _norms(original, lengths.shape))
    left, right = others
    # A transposed convolution is normalised along its second axis. Only the right axis gives a large value.
    axes = range(2 if original.ndim > 2 else original.ndim // 2)
    matrices = [np.moveaxis(original, axis, 0) for axis in axes]
    estimates = [
        left @ matrix.reshape(len(left), -1) @ right
        for matrix in matrices
        if matrix.size and (left.shape, right.shape) == (matrix.shape[:1], (matrix[0].size,))
    ]
    return original / max(estimates, key=abs) if estimates else None


def _norms(weight: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the norms over the axes that `shape` has reduced."""
    axes = tuple(axis for axis in range(weight.ndim) if not shape or shape[axis] == 1)
    return np.sqrt(np.square(weight, dtype=np.float64).sum(axes)).astype(np.float32).reshape(shape)
