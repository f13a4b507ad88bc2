"""Choose each method's settings on the validation split, with Ray Tune's searches."""

from stages.jobs.stage import Stage
from stages.sweep.trials import Sweep

# Its work folder outlives the commit, so a damaged artifact is remade without running any trial again.
STAGE = Stage("sweep", 2, Sweep, needs=lambda config: "train", keeps_work=True)
