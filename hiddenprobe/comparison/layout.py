"""Where each network lies on the map, and in its family's tree."""

from collections import defaultdict

import numpy as np
import torch

from hiddenprobe.comparison.tables import Findings

MIN_FOR_TSNE, LANDMARKS, AT_ONCE = 12, 600, 1024


def map_positions(findings: Findings) -> np.ndarray:
    """Return (members, 2): a t-SNE of the sketches. In a large zoo the rest go beside their nearest in it."""
    features, rng = torch.cat(findings.lineage.sketches, 1).numpy(), np.random.default_rng(0)
    count = len(features)
    if count < MIN_FOR_TSNE:
        vectors, lengths, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
        return vectors[:, :2] * lengths[:2] + rng.normal(0, 0.02, (count, 2))  # copies would hide each other
    from sklearn.manifold import TSNE

    family = np.r_[findings.lineage.families.family, np.full(count - findings.count, -1)]
    group = np.where(family < 0, count + np.arange(count), family)
    _, leaders, group = np.unique(group, return_index=True, return_inverse=True)
    # One of every family comes first, from the largest down.
    landmarks = np.array(
        list(dict.fromkeys([*leaders.tolist(), *rng.permutation(count).tolist()]))[:LANDMARKS]
    )
    tsne = TSNE(perplexity=min(15, (len(landmarks) - 1) / 3), max_iter=400, init="random", random_state=0)
    positions = np.zeros((count, 2))
    positions[landmarks] = tsne.fit_transform(features[landmarks])
    spacing = np.ptp(positions[landmarks], axis=0).mean() / len(landmarks) ** 0.5
    is_placed = np.isin(np.arange(count), landmarks)
    for start in range(0, count, AT_ONCE):
        rows = start + np.flatnonzero(~is_placed[start : start + AT_ONCE])
        nearest = landmarks[(features[rows] @ features[landmarks].T).argmax(1)]
        positions[rows] = positions[nearest] + rng.normal(0, spacing / 2, (len(rows), 2))
    follows = np.flatnonzero(~is_placed & ~is_placed[leaders[group]] & (leaders[group] != np.arange(count)))
    positions[follows] = positions[leaders[group[follows]]] + rng.normal(0, spacing / 10, (len(follows), 2))
    return positions


def tree_positions(findings: Findings) -> dict[int, tuple[int, int, int]]:
    """Return, for each network in a family, its depth, its row, and the network above it or itself."""
    family, joined_by = findings.lineage.families
    above, below = findings.others(joined_by).tolist(), defaultdict(list)
    for network, other in enumerate(above):
        below[other].append(network)
    positions = dict[int, tuple[int, int, int]]()
    for middle in np.flatnonzero((family >= 0) & (joined_by < 0)).tolist():
        waiting, row = [(middle, 0)], 0
        while waiting:
            network, depth = waiting.pop()
            positions[network] = depth, row, above[network] if depth else network
            waiting += [(other, depth + 1) for other in reversed(below[network])]
            row += 1
    return positions
