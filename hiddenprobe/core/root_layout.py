"""The names that runs give their files under a root.

The default root, `runs`, is also where trainers write. So a folder of checkpoints may hold a root, or be one.
"""

import re
from collections.abc import Callable, Collection
from pathlib import Path

KEY = re.compile(r"[0-9a-f]{16}")
ATTEMPT_OR_WORK = re.compile(r"(attempt|work)-[0-9a-f]{12}")
SCRATCH = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")
LOG = re.compile(rf".+-{SCRATCH.pattern}\.log")
DESCRIPTION, WEIGHTS = "predictor.json", "weights.safetensors"  # in a predictor's folder


def is_written_by_runs(path: Path, names_in: Callable[[Path], Collection[str]]) -> bool:
    """Return whether a run made this file or folder, going by its name and those around it."""
    name, folder = path.name, path.parent
    if KEY.fullmatch(name):
        return "lock" in names_in(path) or any(map(ATTEMPT_OR_WORK.fullmatch, names_in(path)))
    if name in ("mlartifacts", "mlflow.db"):
        return "lock" in names_in(folder / "mlartifacts")  # which MLflow itself does not write
    if folder.name == "scratch":
        return bool(SCRATCH.fullmatch(name))
    if folder.name == "logs":
        return bool(LOG.fullmatch(name))
    if folder.name == "experiments" and path.suffix == ".json":
        return any(map(LOG.fullmatch, names_in(folder.parent / "logs")))
    return False
