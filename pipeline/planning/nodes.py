"""The artifacts of a plan, and their keys."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from hiddenprobe.reports.audit import digests_of, stamps_of
from hiddenprobe.zoo.folder.index import FolderIndex
from pipeline.config.yaml_config import flatten
from pipeline.planning.fingerprints import NO_FILES, Fingerprints
from stages.jobs.stage import FolderLabels, Provenance, Stage

# In the order in which they run. Each is a module of the package `stages`.
STAGE_NAMES = "fetch ingest build pad probes trace compare rank sweep train external transfer explain report"
STAGES: dict[str, Stage] = {name: import_module(f"stages.{name}").STAGE for name in STAGE_NAMES.split()}


@dataclass(frozen=True, eq=False)
class Node:
    """One artifact. Its `name` stays the same while settings change; its `key` does not."""

    stage: Stage
    name: str
    config: Any
    # All that the artifact depends on besides its inputs, nested as in an experiment file.
    settings: Mapping[str, Any]
    inputs: Mapping[str, Node] = field(default_factory=dict)
    # What `status` shows beside it, such as its method and seed.
    tags: Mapping[str, Any] = field(default_factory=dict)
    # The user's files that it opens, as its key has them.
    reads: Fingerprints = NO_FILES
    # A digest among the settings may also move with other settings, as the labels' does with the target.
    # By its dotted key: a stamp of the files alone, which tells whether they are what changed.
    file_stamps: Mapping[str, str] = field(default_factory=dict)
    # For a stage that reads them. A folder's `pad` has them only so that they are stored beside it.
    labels: FolderLabels | None = None
    # The stage that it is made for, if no other reads it. Selecting that stage selects it too.
    made_for: str | None = None
    # The dotted keys of the settings that cover a folder's checkpoints without a label too.
    about_all_files: tuple[str, ...] = ()
    # Whether those stay out of its key, as for a fit, whose own settings cover the labelled checkpoints.
    ignores_unlabelled: bool = False

    @property
    def uses_pool(self) -> bool:
        """Whether it runs on the pool of "train" workers."""
        return self.stage.needs(self.config) == "train"

    @property
    def shared_files(self) -> list[Path]:
        """Some of the files that its workers open, which every node of the cluster must see."""
        return list(self.reads.stamps)[:1] if self.stage.needs(self.config) else []

    @property
    def zoo_source(self) -> Path | None:
        """Where the checkpoints of its folder zoo now are, if it has one."""
        labels = self.labels or ("pad" in self.inputs and self.inputs["pad"].labels)
        return labels.folder.zoo.local_source if labels else None

    @cached_property
    def key(self) -> str:
        if self.ignores_unlabelled:
            return self.key_without_unlabelled
        return self._hash(flatten(self.settings), {role: node.key for role, node in self.inputs.items()})

    @cached_property
    def key_without_unlabelled(self) -> str:
        settings = {
            key: value for key, value in flatten(self.settings).items() if key not in self.about_all_files
        }
        return self._hash(settings, {role: node.key_without_unlabelled for role, node in self.inputs.items()})

    def _hash(self, settings: Mapping[str, Any], input_keys: Mapping[str, str]) -> str:
        identity = [self.stage.name, self.stage.version, settings, input_keys]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def with_upstream(nodes: Iterable[Node]) -> list[Node]:
    """Return `nodes` and all that they are made from, once each, in the order of the stages."""
    visited: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in visited:
            for upstream in node.inputs.values():
                visit(upstream)
            visited[node] = None

    for node in nodes:
        visit(node)
    return sorted(visited, key=lambda node: list(STAGES).index(node.stage.name))


def provenance_of(node: Node) -> Provenance:
    nodes, settings, digests = with_upstream([node]), dict[str, Any](), dict[str, str]()
    for each in nodes:
        own = {"key": each.key} | (
            flatten(each.settings) if each.stage.name not in ("train", "report") else {}
        )
        settings |= {f"{each.name}: {key}": value for key, value in own.items() if value is not None}
        if each.reads.digests:
            top = os.path.commonpath([file.parent for file in each.reads.digests])
            digests |= {
                os.path.relpath(file, top): str(digest) for file, digest in each.reads.digests.items()
            }
    folders = {each.name: each.config for each in nodes if isinstance(each.config, FolderIndex)}
    for folder in folders.values():
        digests |= stamps_of(folder.sources)
        digests |= {Path(name).name: value for name, value in digests_of([], [folder.zoo.labels]).items()}
    has_own_probes = any(each.stage.name == "probes" and each.reads.digests for each in nodes)
    return Provenance(settings, digests, folders, has_own_probes)
