"""The forms in which the built-in baselines read weights, for a method of your own.

Each is a module that is built from the `zoo` that a method is given, and called on its batch of networks.
"""

from hiddenprobe.methods.weights.graph import Graphs
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.space import Spaces, Stack
from hiddenprobe.methods.weights.statnn.model import Statistics

__all__ = ["Graphs", "Spaces", "Stack", "Standardise", "Statistics"]
