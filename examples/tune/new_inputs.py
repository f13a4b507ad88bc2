"""Save 128 digits that the sweep has not trained on, with noise as from a worse scanner, and their labels."""

import numpy as np
from sklearn.datasets import load_digits

pixels, digits = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
rows = rng.choice(np.arange(1200, len(digits)), 128, replace=False)
np.save("inputs.npy", pixels[rows] / 8 - 1 + rng.normal(0, 0.5, (128, 64)))
np.savetxt("labels.csv", digits[rows], "%d", header="label", comments="")
