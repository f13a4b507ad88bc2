"""Turn an experiment into the artifacts that it needs, each with a key."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hiddenprobe.networks.capture import Capture
from pipeline.documents import flatten
from pipeline.experiment import Experiment
from pipeline.fingerprints import fingerprint
from stages import build, pad, probes, report, trace, train
from stages.report.config import ReportConfig
from stages.support.contract import Stage

STAGES = {each.STAGE.name: each.STAGE for each in (build, pad, probes, trace, train, report)}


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

    @cached_property
    def key(self) -> str:
        inputs = {role: node.key for role, node in self.inputs.items()}
        identity = [self.stage.name, self.stage.version, flatten(self.settings), inputs]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    # In an order in which they can run.
    nodes: tuple[Node, ...]
    # The bank and traces, when no method reads them. They run only if asked for by name.
    optional: frozenset[Node]


def make_plan(experiment: Experiment) -> Plan:
    zoo = Node(build.STAGE, "build", experiment.zoo, {"zoo": experiment.zoo.model_dump(mode="json")})
    padded = Node(
        pad.STAGE, "pad", experiment.pad, {"pad": experiment.pad.model_dump(mode="json")}, {"zoo": zoo}
    )
    bank = _bank(experiment, padded)
    traces = _traces(experiment, padded, bank)

    fits = []
    for method in experiment.methods:
        inputs = {"pad": padded}
        if method.cached_capture:
            inputs |= {"probes": bank, "trace": traces[method.cached_capture]}
        for seed in experiment.seeds:
            settings = {"methods": {method.name: method.dump()}, "seed": seed}
            name, tags = f"train {method.name} seed {seed}", {"method": method.name, "seed": seed}
            fits.append(Node(train.STAGE, name, train.TrainConfig(method, seed), settings, inputs, tags))

    needed = with_upstream(fits)
    config = ReportConfig(
        title=experiment.name, zoo=experiment.zoo.name, fits=tuple(fit.name for fit in fits)
    )
    settings = {"report": config.model_dump(mode="json")}
    final = Node(report.STAGE, "report", config, settings, {node.name: node for node in needed})
    nodes = with_upstream([*traces.values(), final])
    return Plan(tuple(nodes), frozenset(nodes) - {*needed, final})


def with_upstream(nodes: Iterable[Node]) -> list[Node]:
    """`nodes` and all that they are made from, once each, in the order of the stages."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            for each in node.inputs.values():
                visit(each)
            found[node] = None

    for node in nodes:
        visit(node)
    return sorted(found, key=lambda node: list(STAGES).index(node.stage.name))


def _bank(experiment: Experiment, padded: Node) -> Node:
    config, learner = experiment.probes, experiment.learner
    settings = config.in_effect()
    if config.file:
        settings["file"] = fingerprint(config.file, "probes.file")
    if learner:
        settings |= {"method": learner.name, **learner.dump()}
    return Node(probes.STAGE, "probes", probes.Order(config, learner), {"probes": settings}, {"pad": padded})


def _traces(experiment: Experiment, padded: Node, bank: Node) -> dict[Capture, Node]:
    """A dataset for each distinct capture, named after its first reader when there are several."""
    readers: dict[Capture, str] = {}
    for method in experiment.methods:
        if method.cached_capture:
            readers.setdefault(method.cached_capture, method.name)
    return {
        capture: Node(
            trace.STAGE,
            "trace" if index == 0 else f"trace for {reader}",
            capture,
            {"capture": capture.model_dump(mode="json")},
            {"pad": padded, "probes": bank},
        )
        for index, (capture, reader) in enumerate((readers or {Capture(): ""}).items())
    }
