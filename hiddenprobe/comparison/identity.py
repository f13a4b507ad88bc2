"""Whether two networks have equal weights, whatever their format, their names or the order of their units."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from hiddenprobe.comparison.fingerprints import Fingerprint, mixed
from hiddenprobe.networks.architecture import Shape

Equality = Literal["as stored", "reordered"]


class HashedTensor(NamedTuple):
    name: str
    shape: Shape
    digest: int
    axes: tuple[np.ndarray, np.ndarray]  # the hashes of its rows, and of its columns

    @property
    def layer(self) -> str:
        return re.sub(r"[./][^./]*$", "", self.name)


class UnitAxis(NamedTuple):
    """The units along one axis of a tensor, as each of two networks stores them."""

    tensor: HashedTensor
    is_rows: bool
    first: np.ndarray
    second: np.ndarray

    @property
    def has_moved(self) -> bool:
        return not np.array_equal(self.first, self.second)

    def moves_with(self, other: "UnitAxis") -> bool:
        """Return whether one reordering explains both. After a flatten, a unit is a run of columns."""
        units = min(len(self.first), len(other.first))
        if len(self.first) % units or len(other.first) % units:
            return False

        def joint_hash(own: np.ndarray, theirs: np.ndarray) -> np.uint64:
            runs = (hashes.astype(np.uint64).reshape(units, -1) for hashes in (own, theirs))
            own, theirs = (mixed(run + np.arange(run.shape[1], dtype=np.uint64)).sum(1) for run in runs)
            return mixed(mixed(own) + theirs).sum()

        return joint_hash(self.first, other.first) == joint_hash(self.second, other.second)


def content_key(fingerprint: Fingerprint) -> tuple[int, ...]:
    """Return what networks with equal weights have in common. Others may have it too."""
    return tuple(tensor.digest for tensor in _tensors(fingerprint))


def equality(first: Fingerprint, second: Fingerprint, respond_alike: bool) -> Equality | None:
    """Return how the weights are equal, if they are. Where that cannot be shown, they count as different.

    Args:
        first: One network's.
        second: The other's.
        respond_alike: Whether their responses are known to be equal.
    """
    if not first.matrices or content_key(first) != content_key(second):
        return None
    pairs = list(zip(_tensors(first), _tensors(second), strict=True))
    if _have_changed_places(pairs):
        return None
    # A format that transposes its matrices shows it on those that are not square.
    may_transpose = any(own.shape[:2] != theirs.shape[:2] for own, theirs in pairs)
    axes: list[UnitAxis] = []
    for own, theirs in pairs:
        orders = [theirs.axes, theirs.axes[::-1]] if may_transpose else [theirs.axes]
        fitting = [order for order in orders if np.array_equal(np.sort(order[0]), np.sort(own.axes[0]))]
        if not fitting:
            return None
        axes += [UnitAxis(own, index == 0, own.axes[index], fitting[0][index]) for index in (0, 1)]
    if not any(axis.has_moved for axis in axes):
        return "as stored"
    return "reordered" if _is_reordering(axes, respond_alike) else None


def _tensors(fingerprint: Fingerprint) -> list[HashedTensor]:
    """Return them in the order of their digests. A tied weight counts once, as some formats store it."""
    tensors, start = [], 0
    for (name, shape), digest in zip(fingerprint.tensors, fingerprint.digests.tolist(), strict=True):
        rows, columns = (*shape, 1)[:2]
        hashes = fingerprint.unit_hashes[start : start + rows + columns]
        tensors.append(HashedTensor(name, shape, digest, (hashes[:rows], hashes[rows:])))
        start += rows + columns
    tensors.sort(key=lambda tensor: (tensor.digest, not _numbers(tensor.name), _numbers(tensor.name)))
    # A repeated layer has a number in its name, and a tied embedding or head has none.
    return tensors[:1] + [
        tensor
        for before, tensor in pairwise(tensors)
        if _numbers(tensor.name)
        or tensor.digest != before.digest
        or not np.array_equal(tensor.axes[0], before.axes[0])
    ]


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)))


def _have_changed_places(pairs: list[tuple[HashedTensor, HashedTensor]]) -> bool:
    """Return whether the names show that equal tensors have other roles, as when two layers are swapped."""
    own_digests, their_digests = (_by_name(side) for side in zip(*pairs, strict=True))
    if own_digests.keys() == their_digests.keys():
        return own_digests != their_digests
    numbered = defaultdict(list)
    for own, theirs in pairs:
        patterns = re.sub(r"\d+", "", own.name), re.sub(r"\d+", "", theirs.name)
        numbered[*patterns, own.shape].append((_numbers(own.name), _numbers(theirs.name)))
    return any(
        earlier[1] > later[1] for numbers in numbered.values() for earlier, later in pairwise(sorted(numbers))
    )


def _by_name(tensors: Sequence[HashedTensor]) -> dict[str, int]:
    """Return the digests by the tensors' names, without any prefix that all have."""
    prefix = os.path.commonprefix([tensor.name for tensor in tensors])  # noqa: RUF071
    return {tensor.name[len(prefix) :]: tensor.digest for tensor in tensors}


def _is_reordering(axes: list[UnitAxis], respond_alike: bool) -> bool:
    """Return whether units have moved everywhere at once: where they are written, and where they are read."""
    of_matrices = [axis for axis in axes if len(axis.tensor.shape) > 1]
    moved = [axis for axis in of_matrices if axis.has_moved]
    for axis in moved:
        partners = (other for other in moved if other.is_rows != axis.is_rows)
        if not any(other.tensor is not axis.tensor and axis.moves_with(other) for other in partners):
            return False
    for vector in (axis for axis in axes if len(axis.tensor.shape) == 1 and axis.is_rows):
        of_size = [axis for axis in of_matrices if len(axis.first) == len(vector.first)]
        if own_layer := [axis for axis in of_size if axis.tensor.layer == vector.tensor.layer]:
            fits = vector.moves_with(own_layer[0])
        elif vector.has_moved or not respond_alike:
            # Nothing says which units a norm belongs to, so one that has not moved may have been left behind.
            candidates = [axis for axis in of_size if axis.has_moved]
            fits = any(map(vector.moves_with, candidates)) if candidates else not vector.has_moved
        else:
            fits = True
        if not fits:
            return False
    return True
