"""Predict properties of neural networks from their hidden responses to shared probes.

These names and those of `hiddenprobe.recovery` and `hiddenprobe.views` are the whole public interface. They
load on first use, since most of them need PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiddenprobe.api.comparing import compare
    from hiddenprobe.api.datasets import load_traces, load_zoo
    from hiddenprobe.api.fitting import fit
    from hiddenprobe.api.predicting import TrainedPredictor, load_predictor
    from hiddenprobe.api.tracing import trace
    from hiddenprobe.comparison.result import Comparison
    from hiddenprobe.core.errors import InputError, RunError
    from hiddenprobe.methods.base import Shapes
    from hiddenprobe.methods.settings import ReadoutSettings, WeightSettings
    from hiddenprobe.networks.trace import Trace
    from hiddenprobe.predictor.explanation import Explanation
    from hiddenprobe.predictor.inference import Predictions

__version__ = "0.2.0"
__all__ = [
    "Comparison",
    "Explanation",
    "InputError",
    "Predictions",
    "ReadoutSettings",
    "RunError",
    "Shapes",
    "Trace",
    "TrainedPredictor",
    "WeightSettings",
    "compare",
    "fit",
    "load_predictor",
    "load_traces",
    "load_zoo",
    "trace",
]
_NAMES_BY_MODULE = {
    "api.comparing": ("compare",),
    "comparison.result": ("Comparison",),
    "api.fitting": ("fit",),
    "api.predicting": ("TrainedPredictor", "load_predictor"),
    "api.tracing": ("trace",),
    "core.errors": ("InputError", "RunError"),
    "methods.base": ("Shapes",),
    "methods.settings": ("ReadoutSettings", "WeightSettings"),
    "api.datasets": ("load_traces", "load_zoo"),
    "predictor.explanation": ("Explanation",),
    "networks.trace": ("Trace",),
    "predictor.inference": ("Predictions",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"hiddenprobe.{module}"), name)
    raise AttributeError(f"module 'hiddenprobe' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
