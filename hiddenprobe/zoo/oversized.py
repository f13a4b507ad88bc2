"""Networks whose numbers dwarf the rest of their zoo's, as those of a diverged run do."""

from collections.abc import Sequence

import numpy as np

FACTOR = 1e6
OVERSIZED = "networks with values over a million times the usual"


def oversized(names: Sequence[str], sizes: Sequence[float] | np.ndarray) -> dict[str, float]:
    """Return the outliers' sizes by name, largest first. A size is the largest absolute value."""
    sizes = np.nan_to_num(np.asarray(sizes, float), nan=np.inf, posinf=np.inf)
    if not sizes.any():
        return {}
    # At least 1, or healthy networks would stand out in a zoo of collapsed ones.
    usual = max(1, np.quantile(sizes[sizes > 0], 0.5, method="lower"))
    return {names[row]: sizes[row] for row in np.argsort(-sizes) if sizes[row] > FACTOR * usual}
