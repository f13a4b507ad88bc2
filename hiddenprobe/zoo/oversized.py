"""Networks whose numbers dwarf the rest of their zoo's, as those of a diverged run do."""

from collections.abc import Sequence

import numpy as np

FACTOR = 1e6
OVERSIZED = "networks with values over a million times the usual"


def oversized(names: Sequence[str], sizes: Sequence[float] | np.ndarray) -> list[str]:
    """Return the outliers' names with their sizes, largest first. A size is the largest absolute value."""
    sizes = np.nan_to_num(np.asarray(sizes, float), nan=np.inf, posinf=np.inf)
    if not sizes.any():
        return []
    limit = FACTOR * np.quantile(sizes[sizes > 0], 0.5, method="lower")
    return [f"{names[row]} ({sizes[row]:.0e})" for row in np.argsort(-sizes) if sizes[row] > limit]
