"""Turn an experiment into the artifacts that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace

from hiddenprobe.errors import InputError
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.builders.data import data_files
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.settings import ZooSettings
from pipeline.experiment import Experiment, Setup
from pipeline.fingerprints import fingerprint
from pipeline.nodes import Node, with_upstream
from stages import build, fetch, ingest, pad, probes, report, trace, train
from stages.report.config import Case, ReportConfig


@dataclass(frozen=True)
class Plan:
    # In an order in which they can run.
    nodes: tuple[Node, ...]
    # The bank and traces, when no method reads them. They run only if asked for by name.
    optional: frozenset[Node]


def make_plan(experiment: Experiment) -> Plan:
    planner = _Planner(experiment)
    if experiment.studied:  # again, so that only what differs between values is named for one
        everywhere = {key for key, count in planner.keys.items() if count >= len(experiment.setups)}
        planner = _Planner(experiment, everywhere)
    needed = with_upstream(node for node in planner.nodes.values() if node.stage is train.STAGE)
    config = ReportConfig(title=experiment.name, studied=experiment.studied, cases=tuple(planner.cases))
    settings = {"report": config.model_dump(mode="json")}
    final = Node(report.STAGE, "report", config, settings, {node.name: node for node in needed})
    nodes = with_upstream([*planner.nodes.values(), final])
    return Plan(tuple(nodes), frozenset(nodes) - {*needed, final})


class _Planner:
    def __init__(self, experiment: Experiment, shared: Container[str] = ()) -> None:
        self.shared = shared
        self.keys: Counter[str] = Counter()
        self.nodes: dict[str, Node] = {}  # by key, so that a study shares what its values do not change
        self.cases = []
        for value, setup in experiment.setups.items():
            self.study = {} if value is None else {"study": experiment.studied, "study_value": value}
            self.cases.append(self.case(value, setup))

    def add(self, node: Node) -> Node:
        self.keys[node.key] += 1
        if self.study and node.key not in self.shared:
            name = f"{node.name} [{self.study['study']}={self.study['study_value']}]"
            node = replace(node, name=name, tags={**node.tags, **self.study})
        return self.nodes.setdefault(node.key, node)

    def case(self, value: str | None, setup: Setup) -> Case:
        zoo = setup.zoo
        source = self._source(zoo)
        settings = {"pad": setup.pad.model_dump(mode="json"), "zoo": {"forward": zoo.forward}}
        padded = self.add(
            Node(pad.STAGE, "pad", pad.Order(setup.pad, zoo.forward), settings, {"zoo": source})
        )
        bank = self._bank(setup, padded)
        traces = self._traces(setup, padded, bank)
        fits = []
        for method in setup.methods:
            inputs = {"pad": padded}
            if method.cached_capture:
                inputs |= {"probes": bank, "trace": traces[method.cached_capture]}
            for seed in setup.seeds:
                name, tags = f"train {method.name} seed {seed}", {"method": method.name, "seed": seed}
                own = {"methods": {method.name: method.dump()}, "seed": seed}
                fits.append(
                    self.add(Node(train.STAGE, name, train.TrainConfig(method, seed), own, inputs, tags))
                )
        return Case(
            value=value,
            zoo=zoo.name,
            forward=zoo.forward,
            threshold=getattr(zoo, "threshold", None),
            source=source.name,
            fits=tuple(fit.name for fit in fits),
        )

    def _source(self, zoo: ZooSettings) -> Node:
        settings = zoo.model_dump(mode="json", exclude={"forward", "source", "mirror"})
        if isinstance(zoo, BuildSettings):
            if zoo.data:
                settings["data"] = [fingerprint(file, "zoo.data") for file in data_files(zoo.data)]
            return self.add(Node(build.STAGE, "build", zoo, {"zoo": settings}))
        assert isinstance(zoo, PublishedZoo)
        names = [each.name for each in zoo.files]
        own = {
            "files": names,
            "verify": zoo.verify,
            "mirror": None if zoo.source else zoo.mirror,
            "source": None,
        }
        if zoo.source:
            if missing := [name for name in names if not (zoo.source / name).is_file()]:
                raise InputError(
                    f"zoo.source: {zoo.source} has no {missing[0]}. It needs:{fetch.where_from(zoo)}"
                )
            own["source"] = [fingerprint(zoo.source / name, "zoo.source") for name in names]
        fetched = self.add(Node(fetch.STAGE, "fetch", zoo, {"zoo": own}))
        return self.add(Node(ingest.STAGE, "ingest", zoo, {"zoo": settings}, {"fetch": fetched}))

    def _bank(self, setup: Setup, padded: Node) -> Node:
        config, learner = setup.probes, setup.learner
        settings = config.in_effect()
        if config.file:
            settings["file"] = fingerprint(config.file, "probes.file")
        if learner:
            settings |= {"method": learner.name, **learner.dump()}
        order = probes.Order(config, learner)
        return self.add(Node(probes.STAGE, "probes", order, {"probes": settings}, {"pad": padded}))

    def _traces(self, setup: Setup, padded: Node, bank: Node) -> dict[Capture, Node]:
        """A dataset for each distinct capture, named after its first reader when there are several."""
        readers: dict[Capture, str] = {}
        for method in setup.methods:
            if method.cached_capture:
                readers.setdefault(method.cached_capture, method.name)
        nodes = {}
        for index, (capture, reader) in enumerate((readers or {Capture(): ""}).items()):
            name, settings = (
                f"trace for {reader}" if index else "trace",
                {"capture": capture.model_dump(mode="json")},
            )
            nodes[capture] = self.add(
                Node(trace.STAGE, name, capture, settings, {"pad": padded, "probes": bank})
            )
        return nodes
