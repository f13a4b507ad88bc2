"""How each layer's weights moved through the checkpoints of one training run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hiddenprobe.comparison.members import Member

JUMP = 3  # times the largest of the moves before it
RECENT = 3  # moves
MIN_JUMP = 0.02  # of the layer's size
MIN_JUMP_OF_PATH = 0.25  # of the farthest that the layer had come
SETTLED = 0.1  # of the farthest that the layer ever was from its last weights


class Timeline(NamedTuple):
    """Arrays are (checkpoints, layers). Distances are fractions of the layer's usual size in this run."""

    run: str
    members: list[int]  # in order of step
    layers: tuple[str, ...]
    from_last: np.ndarray  # NaN for the first checkpoint
    from_first: np.ndarray
    has_settled: np.ndarray
    has_jumped: np.ndarray


def timelines(members: Sequence[Member], family: np.ndarray) -> Iterator[Timeline]:
    """Yield one for each run that has several checkpoints with the same tensors."""
    for run, rows in _runs(members, family).items():
        # The weights' own names decide the sketches, so only a layout that is equal in all can be followed.
        for layout in dict.fromkeys(members[row].fingerprint.tensors for row in rows):
            alike = [row for row in rows if members[row].fingerprint.tensors == layout]
            if len({members[row].origin.step for row in alike}) > 1 and members[alike[0]].fingerprint.layers:
                yield _timeline(run, alike, [members[row] for row in alike])


def _runs(members: Sequence[Member], family: np.ndarray) -> dict[str, list[int]]:
    """Return each run's checkpoints in order. A resumed run continues its parent, unless they overlap."""
    by_run, runs = defaultdict(list), defaultdict(list)
    for row, member in enumerate(members):
        if member.origin.run and member.origin.step is not None:
            by_run[member.origin.run].append(row)
    for run, rows in by_run.items():
        rows.sort(key=lambda row: members[row].origin.step or 0)
        # Files that are only numbered may be separate runs.
        if not members[rows[0]].origin.step_is_certain:
            relatives = family[rows][family[rows] >= 0]
            if np.bincount(relatives, minlength=1).max() <= len(rows) / 2:
                continue
        folders = [members[row].origin.own_run or run for row in rows]
        overlap = sum(before != after for before, after in pairwise(folders)) >= len(set(folders))
        for row, folder in zip(rows, folders, strict=True):
            runs[folder if overlap else run].append(row)
    return runs


def _timeline(run: str, rows: list[int], checkpoints: Sequence[Member]) -> Timeline:
    sketches = np.stack([member.fingerprint.sketches for member in checkpoints]).astype(np.float64)
    sketches[~np.isfinite(sketches).all(2)] = np.nan
    is_finite = ~np.isnan(sketches[..., 0])
    sizes = np.ma.median(np.ma.masked_invalid(np.linalg.norm(sketches, axis=2)), 0).filled(0)
    sketches /= np.where(sizes > 0, sizes, 1)[:, None]
    from_last = np.linalg.norm(np.diff(sketches, axis=0, prepend=np.nan), axis=2)
    from_first, from_end = (np.linalg.norm(sketches - sketches[end], axis=2) for end in (0, -1))

    has_jumped = _jumps(from_last, from_first, np.array([member.origin.step for member in checkpoints]))
    has_jumped[1:] |= is_finite[:-1] & ~is_finite[1:]
    is_near_end = from_end <= SETTLED * np.nan_to_num(from_end).max(0)
    has_settled = np.logical_and.accumulate(is_near_end[::-1])[::-1]
    has_settled[-1] = has_settled[-2]  # every layer is near its own last weights
    return Timeline(
        run, rows, checkpoints[0].fingerprint.layers, from_last, from_first, has_settled, has_jumped
    )


def _jumps(moves: np.ndarray, from_first: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """A jump is a move that is several times any of the last few, allowing for a longer gap between steps."""
    gaps = np.diff(steps, prepend=steps[0])
    has_jumped, earlier = np.zeros(moves.shape, bool), np.flatnonzero(gaps)
    for position, index in enumerate(earlier):
        recent = earlier[max(0, position - RECENT) : position]
        if position == 1:  # a warm-up triples the second move, and the next ones are larger still
            recent = earlier[[0, min(3, len(earlier) - 1)]] if len(earlier) > 2 else recent[:0]
        if len(recent):
            expected = (moves[recent] * np.maximum(1, gaps[index] / gaps[recent])[:, None]).max(0)
            least = np.maximum(MIN_JUMP, MIN_JUMP_OF_PATH * from_first[:index].max(0))
            has_jumped[index] = moves[index] > np.maximum(JUMP * expected, least)
    return has_jumped
