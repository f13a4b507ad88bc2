"""Which networks are near copies of each other, as the checkpoints of one training run are.

Near is relative to the zoo, so that runs of one seed and fine-tunes of one base stay apart: two networks are
joined if they are closer than half of either's median distance to the others.
"""

import math
from collections.abc import Iterator

import numpy as np

NEAR = 0.5
MIN_COSINE = 0.6  # of whitened near copies, where that of strangers is 0 ± 0.13
SHARED_DIRECTIONS = 16  # that whitening shortens
MIN_GROUPS = 5  # with fewer, no fit can be measured
MEDIAN_SAMPLE = 256  # networks that a median distance is taken to
# A larger zoo is searched in blocks of neighbours, cut in several random ways, which takes n log n.
MAX_BLOCK, CUTS = 1024, 8


def near_copies(sketches: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return a number for each network, which chains of near copies share.

    Args:
        sketches: (n, size), all different.
        shapes: (n,): a number that networks with the same tensor shapes share.
    """
    points = sketches.astype(np.float64)
    groups = _runs(points)
    if len(set(groups)) < MIN_GROUPS:
        # Next to those of another shape, all runs of one seed are near. So each shape is judged by itself.
        for shape in np.unique(shapes):
            rows = np.flatnonzero(shapes == shape)
            own = _runs(points[rows])
            if len(set(own)) >= MIN_GROUPS:
                groups[rows] = groups.max() + 1 + own
    return np.unique(groups, return_inverse=True)[1]


def _runs(points: np.ndarray) -> np.ndarray:
    count = len(points)
    if _is_one_path(points):
        return np.zeros(count, int)
    groups, rows = _joined(points, NEAR), np.arange(count)
    sizes = np.bincount(groups)
    is_mostly_one_run = sizes.max() > count / 2 and _is_one_path(points[groups == sizes.argmax()])
    if count < 2 * MIN_GROUPS or is_mostly_one_run:
        return groups
    # Runs of one seed take much the same course, so that each is near the others at the same stage. They
    # differ across that course. In a larger zoo, chance gives higher cosines.
    cosine = max(MIN_COSINE, math.sqrt(2 * math.log(100 * count) / points.shape[1]))
    across = _links(rows, _joined(_whitened(points), math.sqrt(1 - cosine)))
    if np.bincount(_components(count, [_links(rows, groups), across])).max() <= count / 2:
        return groups
    in_small_groups = rows[sizes[groups] <= count / 10]
    return _components(count, [across, _links(in_small_groups, groups[in_small_groups])])


def _is_one_path(points: np.ndarray) -> bool:
    """Return whether the points follow each other in a line, as the checkpoints of a single run do.

    Two steps of a random walk then cover 1.4 times the distance of one. Among strangers they cover the same.
    """
    if len(points) <= MIN_GROUPS:
        return False
    path = points[np.argsort(_principal_axes(points)[0][:, 0])]
    steps, double_steps = (np.linalg.norm(path[gap:] - path[:-gap], axis=1) for gap in (1, 2))
    return bool(np.mean(double_steps > 1.2 * np.maximum(steps[1:], steps[:-1])) > 0.5)


def _whitened(points: np.ndarray) -> np.ndarray:
    """Return the points' directions from their mean, once the few longest axes have been cut down."""
    coordinates, lengths = _principal_axes(points)
    shortened = coordinates * lengths.clip(max=lengths[min(SHARED_DIRECTIONS, len(lengths) // 5)])
    return shortened / np.linalg.norm(shortened, axis=1, keepdims=True).clip(min=1e-300)


def _principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.svd(points - points.mean(0), full_matrices=False)[:2]


def _joined(points: np.ndarray, fraction: float) -> np.ndarray:
    """Return the groups that come of joining points within that fraction of their median distances."""
    count, rng = len(points), np.random.default_rng(0)
    points = points - np.median(points, 0)  # so that small differences survive squaring
    sample = points[rng.permutation(count)[:MEDIAN_SAMPLE]]
    chunks = np.array_split(points, -(-count // MAX_BLOCK))
    limits = fraction * np.concatenate([np.median(_distances(chunk, sample), 1) for chunk in chunks])
    links = []
    for _ in range(CUTS if count > MAX_BLOCK else 1):
        for rows in _blocks(points, np.arange(count), rng):
            is_near = _distances(points[rows], points[rows]) < np.minimum.outer(limits[rows], limits[rows])
            links.append(_links(rows, _components(len(rows), [np.array(is_near.nonzero())])))
    return _components(count, links)


def _links(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return (2, rows): each row, and the first of its group."""
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    return np.stack([rows, rows[first][group_of]])


def _components(count: int, links: list[np.ndarray]) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.concatenate(links, 1)
    return connected_components(coo_array((np.ones(ends.shape[1]), ends), (count, count)), directed=False)[1]


def _blocks(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the rows along random directions, until they are few."""
    if len(rows) <= MAX_BLOCK:
        yield rows
        return
    order = np.argsort(points[rows] @ rng.standard_normal(points.shape[1]), kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _blocks(points, half, rng)


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = np.square(points).sum(1)[:, None] + np.square(others).sum(1) - 2 * points @ others.T
    return np.sqrt(squares.clip(min=0))
