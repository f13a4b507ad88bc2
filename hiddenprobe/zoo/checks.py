"""The checks of a user's zoo that come before any fit. Each returns its warnings, or raises InputError."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import mode
from typing import NamedTuple

import numpy as np

from hiddenprobe.core.errors import InputError, listed, warnings_about
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.groups import with_groups
from hiddenprobe.zoo.inventory import Inventory, NetworkFacts, Unusable
from hiddenprobe.zoo.labels import ZooLabels, labelled_networks
from hiddenprobe.zoo.near_copies import MIN_GROUPS
from hiddenprobe.zoo.oversized import oversized
from hiddenprobe.zoo.splits import TooFewGroups, split_zoo

UNUSABLE = "left out, since they cannot be used"
DIVERGED = "left out of fits, since some of their weights are NaN or infinite"
EXPLODED = "left out of fits, since some of their weights are over a million times the usual"
MISFITS = "not traced with the others, since their inputs, outputs, base or tokenizer differ"


class TooManyRejected(InputError):
    """More of the labelled networks are unusable than the zoo allows."""


class CheckedZoo(NamedTuple):
    labels: ZooLabels  # of the usable networks, each with its group and its split
    warnings: list[str]


def check_and_split(
    inventory: Inventory,
    labels: ZooLabels,
    fractions: Mapping[str, float],
    seed: int,
    max_rejected: float = 0,
    noun: str = "files",
) -> CheckedZoo:
    """Check the networks, group them, and draw splits of these `fractions` unless the labels have any."""
    warnings = check_networks(inventory, labels, max_rejected, noun)
    check_groups(((row.group, row.split) for row in labels.rows), labels.origin)
    exploded = _exploded(inventory, labels)
    labels = replace(labels, rows=[row for row in labels.rows if row.name not in exploded])
    try:
        grouped, about_groups = with_groups(inventory, labels)
        split = grouped if labels.has_splits else split_zoo(grouped, fractions, seed)
    except TooFewGroups:
        if len(labels.rows) >= MIN_GROUPS or fractions.get("test"):
            raise
        # So few networks can only be meant to try the code. They all train.
        in_train = replace(labels, rows=[row._replace(split="train") for row in labels.rows])
        split, about_groups = with_groups(inventory, in_train)
    return CheckedZoo(split, warnings + about_groups)


def check_groups(groups_and_splits: Iterable[tuple[str, str]], origin: str) -> None:
    split_of: dict[str, str] = {}
    for group, split in groups_and_splits:
        if split_of.setdefault(group, split) != split:
            raise InputError(f"{origin}: the group '{group}' lies in both {split_of[group]} and {split}.")


def check_labels(labels: ZooLabels) -> list[str]:
    """Refuse labels from which nothing can be learned. Until the splits are drawn, only some checks apply."""
    task, splits = labels.task, sorted({row.split for row in labels.rows})
    if len({row.label for row in labels.rows}) == 1:
        label = task.label_values(np.array([labels.rows[0].label])).tolist()[0]
        shown = f"{label:g}" if isinstance(label, float) else repr(label)
        raise InputError(
            f"{labels.origin}: the labels are constant: all are {shown}, so there is nothing to learn."
        )
    if not labels.has_splits:
        return []
    check_groups(((row.group, row.split) for row in labels.rows), labels.origin)
    train_labels = [row.label for row in labels.rows if row.split == "train"]
    if not train_labels:
        raise InputError(f"{labels.origin}: no network is in the train split; all are in {listed(splits)}.")
    warnings = task.label_warnings(np.array(train_labels))
    if len(set(train_labels)) == 1:
        warnings.append("The labels of the train split are constant, so a fit can learn nothing.")
    if "val" not in splits:
        warnings.append(
            "The val split is empty, so a fit by gradient steps keeps its last epoch and is not calibrated."
        )
    if "test" not in splits and not labels.has_drawn_splits:
        warnings.append("The test split is empty, so there will be no test scores.")
    return warnings


def check_networks(
    inventory: Inventory, labels: ZooLabels | None, max_rejected: float = 0, noun: str = "files"
) -> list[str]:
    """Refuse labelled networks that cannot share a zoo. Any other that cannot be used is only listed.

    Args:
        inventory: What was read.
        labels: None for a zoo that has none.
        max_rejected: The fraction of the labelled networks that may be unusable.
        noun: What a warning calls the networks.
    """
    labelled, names = labelled_networks(inventory, labels), labels.by_name if labels else {}
    rejected = [
        entry for entry in inventory.unusable if entry.name in names and not _is_ordinary(entry, labels)
    ]
    if not labelled:
        unusable = rejected or inventory.unusable
        raise InputError(_cannot_be_used(unusable, len(unusable)))
    if len(rejected) > max_rejected * len(names):
        raise TooManyRejected(_cannot_be_used(rejected, len(rejected) + len(labelled)))
    if labels:
        _check_same_interface(labelled)

    clauses = names_left_out(inventory, labels, noun)
    for facts in inventory.networks:
        for clause in facts.warnings:
            clauses[clause].append(facts.name)
    clauses["duplicate checkpoints"] = _duplicates(labelled)
    causes = [
        f"This will be left out: {entry.message}"
        for entry in inventory.unusable
        if not (entry.skip_reason or entry.has_diverged)
    ]
    return causes[:3] + warnings_about(clauses)


def _is_ordinary(entry: Unusable, labels: ZooLabels | None) -> bool:
    """Return whether it is what any sweep may hold: a run that diverged, or that was killed as it saved."""
    is_of_a_run = bool(labels and labels.are_logged)
    return entry.has_diverged or (
        is_of_a_run and (entry.reason in ("corrupt", "changed") or bool(entry.skip_reason))
    )


def names_left_out(
    inventory: Inventory, labels: ZooLabels | None, noun: str = "files"
) -> dict[str, list[str]]:
    """Return the networks that no fit reads, by the reason."""
    names_by_reason, labelled = defaultdict[str, list[str]](list), labels.by_name if labels else {}
    for entry in inventory.unusable:
        is_rejected = entry.name in labelled and not _is_ordinary(entry, labels)
        reason = (
            "rejected" if is_rejected else DIVERGED if entry.has_diverged else entry.skip_reason or UNUSABLE
        )
        names_by_reason[reason].append(entry.name)
    if labels:
        unlabelled = [facts.name for facts in inventory.networks if facts.name not in labelled]
        names_by_reason[f"{noun} without a label"] = unlabelled
    names_by_reason[EXPLODED] = list(_exploded(inventory, labels))
    names_by_reason[MISFITS] = misfits(inventory, labels)
    return names_by_reason


def _exploded(inventory: Inventory, labels: ZooLabels | None) -> dict[str, float]:
    """Return the networks that diverged without reaching NaN. Their responses would overflow in a fit."""
    networks = labelled_networks(inventory, labels)
    return oversized([facts.name for facts in networks], [facts.largest_weight for facts in networks])


def misfits(inventory: Inventory, labels: ZooLabels | None) -> list[str]:
    """Return the networks without a label that could not share a zoo's tables, or would change its probes."""
    labelled = labelled_networks(inventory, labels)
    if not labelled:
        return []
    usual, encodings = usual_interface(labelled), {facts.architecture.input_encoding for facts in labelled}
    return [
        facts.name
        for facts in inventory.networks
        if interface_of(facts.architecture) != usual or facts.architecture.input_encoding not in encodings
    ]


def interface_of(architecture: Architecture) -> str:
    """Return what all the networks of a zoo must share: their inputs, their outputs, and any base."""
    base = f", from the base {architecture.subtracted_base}" if architecture.subtracted_base else ""
    return _shapes_of(architecture) + base


def usual_interface(networks: list[NetworkFacts]) -> str:
    return mode(interface_of(facts.architecture) for facts in networks)


def _shapes_of(architecture: Architecture) -> str:
    return f"inputs of shape {list(architecture.input_shape)} and {architecture.outputs} outputs"


def _check_same_interface(networks: list[NetworkFacts]) -> None:
    usual = mode(_shapes_of(facts.architecture) for facts in networks)
    for facts in networks:
        if _shapes_of(facts.architecture) != usual:
            raise InputError(
                f"{facts.name} has {_shapes_of(facts.architecture)}, where most have {usual}. "
                "All must take the same probes."
            )
    architectures = {facts.architecture for facts in networks}
    first = networks[0].architecture
    get_family(first.family).representative(first, architectures)  # which refuses different bases


def _cannot_be_used(unusable: list[Unusable], total: int) -> str:
    lines = [f"{len(unusable):,} of {total:,} checkpoints cannot be used:"]
    return "\n  ".join(lines + [entry.message for entry in unusable[:3]])


def _duplicates(networks: list[NetworkFacts]) -> list[str]:
    names_by_digest = defaultdict(list)
    for facts in networks:
        names_by_digest[facts.digest].append(facts.name)
    return [" = ".join(names) for names in names_by_digest.values() if len(names) > 1]
