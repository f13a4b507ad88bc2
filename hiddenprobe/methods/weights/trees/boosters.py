"""Grow trees with LightGBM or XGBoost, and copy them out of the library's own form."""

import json
import platform
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from hiddenprobe.methods.weights.trees.settings import TreeSettings
from hiddenprobe.tasks.task import Objective

LIGHTGBM_OBJECTIVES = {"squared_error": "l2", "cross_entropy": "multiclass", "binary_cross_entropy": "binary"}


class TreeNode(NamedTuple):
    """A row whose `feature` is at most `threshold` goes left. Children count from the tree's root."""

    feature: int
    threshold: float
    left: int
    right: int
    value: float


class GrownTrees(NamedTuple):
    trees: list[list[TreeNode]]
    offset: np.ndarray  # (targets,)


class Problem(NamedTuple):
    """What the trees are grown on, and towards."""

    train: tuple[np.ndarray, np.ndarray]  # features and labels
    val: tuple[np.ndarray, np.ndarray]  # may be empty
    objective: Objective
    targets: int  # raw outputs for each row
    seed: int
    threads: int


def train_lightgbm(settings: TreeSettings, problem: Problem) -> Any:
    import lightgbm

    has_val = len(problem.val[1]) > 0
    parameters = {
        "objective": LIGHTGBM_OBJECTIVES[problem.objective],
        "num_class": problem.targets,
        "boosting": "rf" if settings.learner == "forest" else "gbdt",
        "learning_rate": settings.rate,
        "early_stopping_round": settings.patience if has_val else 0,
        "max_depth": settings.depth,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": settings.least_rows,
        "min_data_in_bin": min(3, settings.least_rows),
        "min_gain_to_split": settings.least_gain,
        "max_bin": settings.bins,
        "lambda_l1": settings.l1,
        "lambda_l2": settings.l2,
        "feature_fraction": settings.column_share,
        "bagging_fraction": settings.row_share,
        "bagging_freq": 1,
        "seed": problem.seed % 2**31,
        "num_threads": problem.threads,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "use_missing": False,
        "verbosity": -1,
    }
    train = lightgbm.Dataset(*problem.train)
    valid_sets = [train.create_valid(*problem.val)] if has_val else []
    return lightgbm.train(parameters, train, settings.rounds, valid_sets)


def _from_lightgbm(booster: Any, problem: Problem) -> GrownTrees:
    model = booster.dump_model()
    targets = model["num_tree_per_iteration"]
    leaf_scale = targets / len(model["tree_info"]) if model["average_output"] else 1

    def add(node: dict[str, Any], tree: list[TreeNode]) -> int:
        tree.append(TreeNode(0, 0, index := len(tree), index, leaf_scale * node.get("leaf_value", 0)))
        if "split_feature" in node:
            children = add(node["left_child"], tree), add(node["right_child"], tree)
            tree[index] = TreeNode(node["split_feature"], node["threshold"], *children, 0)
        return index

    trees: list[list[TreeNode]] = [[] for _ in model["tree_info"]]
    for tree_info, tree in zip(model["tree_info"], trees, strict=True):
        add(tree_info["tree_structure"], tree)
    return GrownTrees(trees, np.zeros(targets))


def train_xgboost(settings: TreeSettings, problem: Problem) -> Any:
    import xgboost

    parameters = {
        "tree_method": "hist",
        "eta": settings.rate,
        "max_depth": settings.depth,
        "max_leaves": settings.leaves,
        "min_child_weight": settings.least_rows,
        "gamma": settings.least_gain,
        "max_bin": settings.bins,
        "alpha": settings.l1,
        "lambda": settings.l2,
        "colsample_bytree": settings.column_share,
        "subsample": settings.row_share,
        "seed": problem.seed,
        "nthread": problem.threads,
    }
    if problem.objective == "cross_entropy":  # the default is squared error
        parameters |= {"objective": "multi:softprob", "num_class": problem.targets}
    elif problem.objective == "binary_cross_entropy":
        parameters["objective"] = "binary:logistic"
    valid_sets = (
        [(xgboost.DMatrix(*problem.val, nthread=problem.threads), "val")] if len(problem.val[1]) else []
    )
    booster = xgboost.train(
        parameters,
        xgboost.DMatrix(*problem.train, nthread=problem.threads),
        settings.rounds,
        evals=valid_sets,
        early_stopping_rounds=settings.patience if valid_sets else None,
        verbose_eval=False,
    )
    return booster[: booster.best_iteration + 1] if valid_sets else booster


def _from_xgboost(booster: Any, problem: Problem) -> GrownTrees:
    import xgboost

    trees = []
    for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]:
        columns = (
            tree[name] for name in ("split_indices", "split_conditions", "left_children", "right_children")
        )
        nodes = []
        for index, (feature, condition, left, right) in enumerate(zip(*columns, strict=True)):
            if left < 0:  # a leaf, whose value lies in the threshold's place
                nodes.append(TreeNode(0, 0, index, index, condition))
            else:  # XGBoost goes left below a threshold, not at it
                threshold = float(np.nextafter(np.float32(condition), np.float32(-np.inf)))
                nodes.append(TreeNode(feature, threshold, left, right, 0))
        trees.append(nodes)
    # What it adds to the trees' sum is stored in a form that depends on the objective, so it is measured.
    row = xgboost.DMatrix(problem.train[0][:1], nthread=problem.threads)
    leaves = booster.predict(row, pred_leaf=True).astype(int).ravel()
    values = [tree[leaf].value for tree, leaf in zip(trees, leaves, strict=True)]
    sums = np.reshape(values, (-1, problem.targets)).sum(0)
    return GrownTrees(trees, booster.predict(row, output_margin=True).ravel() - sums)


LEARNERS: dict[str, tuple[Callable[[TreeSettings, Problem], Any], Callable[[Any, Problem], GrownTrees]]] = {
    "lightgbm": (train_lightgbm, _from_lightgbm),
    "forest": (train_lightgbm, _from_lightgbm),
    "xgboost": (train_xgboost, _from_xgboost),
}


def grow(settings: TreeSettings, problem: Problem) -> GrownTrees:
    if platform.system() == "Darwin":
        # There both libraries load another copy of OpenMP than PyTorch's, and crash if it starts a thread.
        problem = problem._replace(threads=1)
    if problem.train[1].ndim == 2:
        return _grow_each_target(settings, problem)
    train, to_ensemble = LEARNERS[settings.learner]
    return to_ensemble(train(settings, problem), problem)


def _grow_each_target(settings: TreeSettings, problem: Problem) -> GrownTrees:
    """Grow each target's trees on the rows that have its label, and let the targets' trees take turns."""
    ensembles = []
    for target in range(problem.targets):
        train, val = (
            (features[~np.isnan(labels[:, target])], labels[~np.isnan(labels[:, target]), target])
            for features, labels in (problem.train, problem.val)
        )
        ensembles.append(grow(settings, problem._replace(train=train, val=val, targets=1)))
    rounds = zip_longest(*(ensemble.trees for ensemble in ensembles), fillvalue=[TreeNode(0, 0, 0, 0, 0)])
    offsets = np.concatenate([ensemble.offset for ensemble in ensembles])
    return GrownTrees([tree for trees in rounds for tree in trees], offsets)
