"""Grow trees with LightGBM or XGBoost, and copy them out of the library's own form."""

import json
import platform
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hiddenprobe.methods.weights.settings import TreeSettings


class Node(NamedTuple):
    """A row whose `feature` is at most `threshold` goes left. Children count from the tree's root."""

    feature: int
    threshold: float
    left: int
    right: int
    value: float


class Grown(NamedTuple):
    trees: list[list[Node]]
    offset: np.ndarray  # (targets,)


class Task(NamedTuple):
    train: tuple[np.ndarray, np.ndarray]  # features and labels
    val: tuple[np.ndarray, np.ndarray]
    classes: int  # or 0 for a number
    seed: int
    threads: int


def lightgbm_booster(settings: TreeSettings, task: Task) -> Any:
    import lightgbm

    parameters = {
        **{"objective": "multiclass" if task.classes else "l2", "num_class": task.classes or 1},
        **{"learning_rate": settings.rate, "max_depth": settings.depth, "num_leaves": settings.leaves},
        **{"min_data_in_leaf": settings.least_rows, "min_data_in_bin": min(3, settings.least_rows)},
        **{"lambda_l1": settings.l1, "lambda_l2": settings.l2, "min_gain_to_split": settings.least_gain},
        **{
            "feature_fraction": settings.column_share,
            "bagging_fraction": settings.row_share,
            "bagging_freq": 1,
        },
        **{"boosting": "rf" if settings.learner == "forest" else "gbdt", "max_bin": settings.bins},
        **{
            "seed": task.seed % 2**31,
            "num_threads": task.threads,
            "deterministic": True,
            "force_col_wise": True,
        },
        **{"feature_pre_filter": False, "use_missing": False, "verbosity": -1},
    }
    train, checks = lightgbm.Dataset(*task.train), len(task.val[1]) > 0
    return lightgbm.train(
        parameters | {"early_stopping_round": settings.patience * checks},
        train,
        settings.rounds,
        [train.create_valid(*task.val)] * checks,
    )


def _of_lightgbm(booster: Any, task: Task) -> Grown:
    model = booster.dump_model()
    targets = model["num_tree_per_iteration"]
    share = targets / len(model["tree_info"]) if model["average_output"] else 1

    def add(node: dict[str, Any], tree: list[Node]) -> int:
        tree.append(Node(0, 0, at := len(tree), at, share * node.get("leaf_value", 0)))
        if "split_feature" in node:
            children = add(node["left_child"], tree), add(node["right_child"], tree)
            tree[at] = Node(node["split_feature"], node["threshold"], *children, 0)
        return at

    trees: list[list[Node]] = [[] for _ in model["tree_info"]]
    for each, tree in zip(model["tree_info"], trees, strict=True):
        add(each["tree_structure"], tree)
    return Grown(trees, np.zeros(targets))


def xgboost_booster(settings: TreeSettings, task: Task) -> Any:
    import xgboost

    parameters = {
        **({"objective": "multi:softprob", "num_class": task.classes} if task.classes else {}),
        **{"eta": settings.rate, "max_depth": settings.depth, "max_leaves": settings.leaves},
        **{"min_child_weight": settings.least_rows, "gamma": settings.least_gain, "max_bin": settings.bins},
        **{"alpha": settings.l1, "lambda": settings.l2},
        **{"colsample_bytree": settings.column_share, "subsample": settings.row_share},
        **{"tree_method": "hist", "seed": task.seed, "nthread": task.threads},
    }
    checks = [(xgboost.DMatrix(*task.val, nthread=task.threads), "val")] if len(task.val[1]) else []
    booster = xgboost.train(
        parameters,
        xgboost.DMatrix(*task.train, nthread=task.threads),
        settings.rounds,
        evals=checks,
        early_stopping_rounds=settings.patience if checks else None,
        verbose_eval=False,
    )
    return booster[: booster.best_iteration + 1] if checks else booster


def _of_xgboost(booster: Any, task: Task) -> Grown:
    import xgboost

    trees = []
    for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]:
        columns = (
            tree[name] for name in ("split_indices", "split_conditions", "left_children", "right_children")
        )
        trees.append(
            [
                # It goes left below a threshold, not at it. A leaf's value lies in the threshold's place.
                Node(0, 0, at, at, number)
                if left < 0
                else Node(
                    feature, float(np.nextafter(np.float32(number), np.float32(-np.inf))), left, right, 0
                )
                for at, (feature, number, left, right) in enumerate(zip(*columns, strict=True))
            ]
        )
    # What it adds to the trees' sum is stored in a form that depends on the objective, so it is measured.
    row = xgboost.DMatrix(task.train[0][:1], nthread=task.threads)
    leaves = booster.predict(row, pred_leaf=True).astype(int).ravel()
    sums = np.reshape(
        [tree[leaf].value for tree, leaf in zip(trees, leaves, strict=True)], (-1, task.classes or 1)
    )
    return Grown(trees, booster.predict(row, output_margin=True).ravel() - sums.sum(0))


LEARNERS: dict[str, tuple[Callable[[TreeSettings, Task], Any], Callable[[Any, Task], Grown]]] = {
    "lightgbm": (lightgbm_booster, _of_lightgbm),
    "forest": (lightgbm_booster, _of_lightgbm),
    "xgboost": (xgboost_booster, _of_xgboost),
}


def grow(settings: TreeSettings, task: Task) -> Grown:
    if platform.system() == "Darwin":
        # There both libraries load another copy of OpenMP than PyTorch's, and crash if it starts a thread.
        task = task._replace(threads=1)
    train, copy = LEARNERS[settings.learner]
    return copy(train(settings, task), task)
