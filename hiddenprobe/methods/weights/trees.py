"""Ensembles of trees, grown by LightGBM or XGBoost and kept as tensors, so that predicting needs neither."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.methods.base import FitsItself
from hiddenprobe.methods.weights.boosters import Grown, Node, Task, grow
from hiddenprobe.methods.weights.sections import sections
from hiddenprobe.methods.weights.settings import TreeSettings
from hiddenprobe.methods.weights.space import Stack
from hiddenprobe.methods.weights.statnn import Statistics
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo

TABLES = ("roots", "feature", "threshold", "branches", "value", "offset")


class Trees(FitsItself):
    """All trees' nodes lie in one table. A leaf is its own child, and tree t adds to target t mod targets."""

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    branches: Tensor
    value: Tensor
    offset: Tensor

    def __init__(self, settings: TreeSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.settings, self.targets = settings, zoo.targets
        self.reader = Statistics(zoo) if settings.features == "statistics" else Stack(zoo)
        self.slots: Sequence[int] = range(len(zoo.envelope))
        if zoo.architecture.family == "transformer":
            self.slots = [slot for part in sections(zoo.architecture, self.slots) for slot in part]
        self.keep(Grown([[Node(0, 0, 0, 0, 0)]] * zoo.targets, np.zeros(zoo.targets)))

    def fit(self, train: tuple[Tensor, np.ndarray], val: tuple[Tensor, np.ndarray], seed: int) -> None:
        first, second = ((features.cpu().numpy(), labels) for features, labels in (train, val))
        classes = self.targets if self.targets > 1 else 0
        self.keep(grow(self.settings, Task(first, second, classes, seed, torch.get_num_threads())))

    def parameter_count(self) -> int:
        """Its leaves."""
        return int((self.branches[:, 0] == self.branches[:, 1]).sum())

    def keep(self, grown: Grown) -> None:
        sizes = [len(tree) for tree in grown.trees]
        roots = np.cumsum(sizes) - sizes
        feature, threshold, left, right, value = np.array(
            [node for tree in grown.trees for node in tree], float
        ).T
        # The largest float32 that still goes left, so that single precision decides as double would.
        rounded = threshold.clip(-3e38, 3e38).astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        children = np.stack([left, right], 1) + np.repeat(roots, sizes)[:, None]
        tables = roots, feature.astype(np.int64), rounded, children.astype(np.int64), value, grown.offset
        device = self.roots.device if hasattr(self, "roots") else None
        for name, table in zip(TABLES, tables, strict=True):
            self.register_buffer(
                name, torch.tensor(table.astype(np.float32) if table.dtype == float else table, device=device)
            )

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        for name in TABLES:  # their sizes are only known once the trees are grown
            self.get_buffer(name).resize_(state[prefix + name].shape)
        super()._load_from_state_dict(state, prefix, *others)

    def features(self, networks: NetworkBatch) -> Tensor:
        read = self.reader(networks)
        if isinstance(read, Tensor):
            return read
        return torch.cat([read[slot].reshape(len(networks), -1) for slot in self.slots], 1)

    def read(self, features: Tensor) -> Tensor:
        at = self.roots.expand(len(features), -1)
        for _ in range(self.settings.depth):
            at = self.branches[at, (features.gather(1, self.feature[at]) > self.threshold[at]).long()]
        return self.value[at].view(len(features), -1, self.targets).sum(1) + self.offset
