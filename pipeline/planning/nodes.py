"""The artifacts of a plan, and their keys."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline.config.yaml_config import flatten
from stages.jobs.stage import FolderLabels, Stage

# In the order in which they run. Each is a module of the package `stages`.
STAGE_NAMES = "fetch ingest build pad probes trace compare sweep train external transfer explain report"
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
    # The user's files that its workers open.
    reads: tuple[Path, ...] = ()
    # A digest among the settings may also move with other settings, as the labels' does with the target.
    # By its dotted key: a stamp of the files alone, which tells whether they are what changed.
    file_stamps: Mapping[str, str] = field(default_factory=dict)
    # For a stage that reads them. A folder's `pad` has them only so that they are stored beside it.
    labels: FolderLabels | None = None
    # The stage that it is made for, if no other reads it. Selecting that stage selects it too.
    made_for: str | None = None

    @property
    def uses_pool(self) -> bool:
        """Whether it runs on the pool of "train" workers."""
        return self.stage.needs(self.config) == "train"

    @cached_property
    def key(self) -> str:
        inputs = {role: node.key for role, node in self.inputs.items()}
        identity = [self.stage.name, self.stage.version, flatten(self.settings), inputs]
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
