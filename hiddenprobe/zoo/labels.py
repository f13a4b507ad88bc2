"""A user's labels, groups and splits, and the one small table that a fit joins to their networks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.networks.registry import as_run
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.tasks.task import Label, Task
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.inventory import Inventory, NetworkFacts
from hiddenprobe.zoo.table import LABELS, to_column


class LabelRow(NamedTuple):
    name: str  # of its network
    group: str
    split: str  # empty until it is drawn
    label: Label
    extras: Mapping[str, float | str] = {}  # the other columns of the user's table
    has_group: bool = True  # whether the user gave it. If not, `group` is the network's alone, for now.


@dataclass(frozen=True, eq=False)
class ZooLabels:
    """A row for each network that has a label."""

    rows: list[LabelRow]
    task: Task
    origin: str  # what an error calls them, such as their file
    has_drawn_splits: bool = False
    are_logged: bool = False  # by runs, which may have been killed while they saved a checkpoint

    @classmethod
    def blank(cls, networks: list[NetworkFacts]) -> "ZooLabels":
        """Return what stands in for the labels of a zoo that has none."""
        return cls(
            [LabelRow(facts.name, facts.name, "train", math.nan) for facts in networks], Regression(), ""
        )

    @property
    def has_splits(self) -> bool:
        return all(row.split for row in self.rows)

    @cached_property
    def by_name(self) -> dict[str, LabelRow]:
        return {row.name: row for row in self.rows}

    @cached_property
    def extra_columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.extras))


def labelled_networks(inventory: Inventory, labels: ZooLabels | None) -> list[NetworkFacts]:
    """Return the networks that have a label, or in a zoo without labels all of them."""
    return [facts for facts in inventory.networks if labels is None or facts.name in labels.by_name]


def describe_zoo(networks: list[NetworkFacts], task: Task, forward: str = "trained") -> ZooInfo:
    architectures = {facts.architecture for facts in networks}
    configs = {id(facts.config): facts.config for facts in networks}  # most share one
    return ZooInfo.of({as_run(each, forward) for each in architectures}, task, configs.values(), forward)


def labels_table(inventory: Inventory, labels: ZooLabels, holdout: Holdout | None = None) -> pa.Table:
    """Return a row for each usable network with a label: the columns of LABELS, and then the user's others.

    A fit takes its examples in this order. That follows from the networks' weights, and so neither from
    their names nor from the order in which they were given.
    """

    def content(facts: NetworkFacts) -> tuple[str, ...]:
        row = labels.by_name[facts.name]
        return facts.digest, repr(row.label), row.split, facts.architecture.model_dump_json(), row.group

    networks = sorted(labelled_networks(inventory, labels), key=content)
    rows = [labels.by_name[facts.name] for facts in networks]
    columns = {
        "model_id": pa.array([row.name for row in rows], pa.string()),
        "group": pa.array([row.group for row in rows], pa.string()),
        "split": pa.array([row.split for row in rows], pa.string()),
        "label": to_column(np.array([row.label for row in rows], float)),
        **{name: [row.extras.get(name) for row in rows] for name in labels.extra_columns},
    }
    if not holdout:
        return pa.table(columns, metadata=LABELS.metadata)
    columns["architecture"] = [facts.architecture.model_dump_json() for facts in networks]
    return holdout.apply(pa.table(columns, metadata=LABELS.metadata)).drop_columns("architecture")
