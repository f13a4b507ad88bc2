"""Predict properties of neural networks from their hidden responses to shared probes.

These names and those of `hiddenprobe.recovery` and `hiddenprobe.views` are the whole public interface. They
load on first use, since most of them need PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiddenprobe.api.comparing import compare as compare
    from hiddenprobe.api.datasets import load_traces as load_traces
    from hiddenprobe.api.datasets import load_zoo as load_zoo
    from hiddenprobe.api.fitting import fit as fit
    from hiddenprobe.api.predicting import TrainedPredictor as TrainedPredictor
    from hiddenprobe.api.predicting import load_predictor as load_predictor
    from hiddenprobe.api.ranking import rank as rank
    from hiddenprobe.api.tracing import trace as trace
    from hiddenprobe.comparison.result import Comparison as Comparison
    from hiddenprobe.core.errors import InputError as InputError
    from hiddenprobe.core.errors import RunError as RunError
    from hiddenprobe.io.run_table import read_runs as read_runs
    from hiddenprobe.methods.base import Shapes as Shapes
    from hiddenprobe.methods.settings import ReadoutSettings as ReadoutSettings
    from hiddenprobe.methods.settings import WeightSettings as WeightSettings
    from hiddenprobe.networks.trace import Trace as Trace
    from hiddenprobe.predictor.explanation import Explanation as Explanation
    from hiddenprobe.predictor.inference import Predictions as Predictions
    from hiddenprobe.ranking.result import Ranking as Ranking

__version__ = "0.2.0"
_NAMES_BY_MODULE = {
    "api.comparing": ("compare",),
    "comparison.result": ("Comparison",),
    "api.fitting": ("fit",),
    "api.predicting": ("TrainedPredictor", "load_predictor"),
    "api.ranking": ("rank",),
    "ranking.result": ("Ranking",),
    "api.tracing": ("trace",),
    "core.errors": ("InputError", "RunError"),
    "io.run_table": ("read_runs",),
    "methods.base": ("Shapes",),
    "methods.settings": ("ReadoutSettings", "WeightSettings"),
    "api.datasets": ("load_traces", "load_zoo"),
    "predictor.explanation": ("Explanation",),
    "networks.trace": ("Trace",),
    "predictor.inference": ("Predictions",),
}
__all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"hiddenprobe.{module}"), name)
    raise AttributeError(f"module 'hiddenprobe' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
