"""Ensembles of trees, grown by LightGBM or XGBoost and kept as tensors, so that predicting needs neither."""

from collections.abc import Hashable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import Batch, Examples, Model, Objective
from hiddenprobe.methods.weights.space import Stack
from hiddenprobe.methods.weights.statnn.model import Statistics
from hiddenprobe.methods.weights.trees.boosters import GrownTrees, Problem, TreeNode, grow
from hiddenprobe.methods.weights.trees.settings import TreeSettings
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo

TABLES = ("roots", "feature", "threshold", "branches", "value", "offset")


class Trees(Model):
    """One table of all trees' nodes. A leaf is its own child, and tree t adds to target t mod targets."""

    trains_by_gradient = False

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    branches: Tensor
    value: Tensor
    offset: Tensor

    def __init__(self, settings: TreeSettings, zoo: ZooInfo) -> None:
        super().__init__()
        task = zoo.task
        if task.objective is None:
            raise InputError(
                f"trees have no loss for the task '{task.name}'. Choose a method that trains by gradient "
                "steps, such as 'statnn'."
            )
        self.settings, self.objective, self.targets = settings, task.objective, task.outputs
        self.reader = Statistics(zoo, takes_deeper=True) if settings.features == "statistics" else Stack(zoo)
        self.slots = tuple(range(len(zoo.envelope)))
        if sections := zoo.family.tensor_sections(zoo.architecture):
            self.slots = tuple(slot for section in sections for slot in section)
        self.set_trees(GrownTrees([[TreeNode(0, 0, 0, 0, 0)]] * self.targets, np.zeros(self.targets)))
        self.register_load_state_dict_pre_hook(Trees._before_loading)

    def check_compatible(self, architecture: Architecture) -> None:
        self.reader.check_compatible(architecture)

    def fit(self, train: Examples, val: Examples, objective: Objective, seed: int) -> None:
        (train_features,) = map(self.forward_features, train.sample(len(train), len(train)))
        (val_features,) = val.sample(len(val), len(val)) if len(val) else [train_features[:0]]
        train_arrays = train_features.cpu().numpy(), objective.scaled(train.labels)
        val_arrays = self.forward_features(val_features).cpu().numpy(), objective.scaled(val.labels)
        problem = Problem(
            train_arrays, val_arrays, self.objective, self.targets, seed, torch.get_num_threads()
        )
        self.set_trees(grow(self.settings, problem))

    def parameter_count(self) -> int:
        """Return the number of leaves."""
        return int((self.branches[:, 0] == self.branches[:, 1]).sum())

    def set_trees(self, ensemble: GrownTrees) -> None:
        sizes = [len(tree) for tree in ensemble.trees]
        roots = np.cumsum(sizes) - sizes
        nodes = [node for tree in ensemble.trees for node in tree]
        feature, threshold, left, right, value = np.array(nodes, float).T
        # The largest float32 that still goes left, so that single precision decides as double would.
        rounded = threshold.clip(-3e38, 3e38).astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        children = np.stack([left, right], 1) + np.repeat(roots, sizes)[:, None]
        tables = roots, feature.astype(np.int64), rounded, children.astype(np.int64), value, ensemble.offset
        device = self.roots.device if hasattr(self, "roots") else None
        for name, table in zip(TABLES, tables, strict=True):
            stored = table.astype(np.float32) if table.dtype == float else table
            self.register_buffer(name, torch.tensor(stored, device=device))

    def _before_loading(self, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
        for name in TABLES:  # their sizes are only known once the trees are grown
            self.get_buffer(name).resize_(state[prefix + name].shape)

    def fixed_features_key(self) -> Hashable:
        if isinstance(self.reader, Statistics):
            return self.reader.key()
        return "weights", self.reader.shapes, self.slots

    def fixed_features(self, networks: NetworkBatch) -> Tensor:
        if isinstance(self.reader, Statistics):
            return self.reader(networks)
        tensors = self.reader(networks)
        return torch.cat([tensors[slot].reshape(len(networks), -1) for slot in self.slots], 1)

    def forward_features(self, batch: Batch) -> Tensor:
        return batch if isinstance(batch, Tensor) else self.fixed_features(cast(NetworkBatch, batch))

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        if pre_logits:  # trees have no linear layer, and so no embeddings
            return features[:, :0]
        nodes = self.roots.expand(len(features), -1)
        for _ in range(self.settings.depth):
            goes_right = features.gather(1, self.feature[nodes]) > self.threshold[nodes]
            nodes = self.branches[nodes, goes_right.long()]
        return self.value[nodes].view(len(features), -1, self.targets).sum(1) + self.offset
