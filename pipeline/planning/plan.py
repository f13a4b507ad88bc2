"""Turn an experiment into the artifacts that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace

from hiddenprobe.core.keys import keyed, later_defaults
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.settings import ZooSettings
from pipeline.config.experiment import Experiment, Setup
from pipeline.planning.fingerprints import code_fingerprint, fingerprint
from pipeline.planning.nodes import Node, with_upstream
from pipeline.planning.sources import Sources
from stages import pad, probes, report, sweep, trace, train, transfer
from stages.report.config import Case, ReportConfig


@dataclass(frozen=True)
class Plan:
    # In an order in which they can run.
    nodes: tuple[Node, ...]
    # The bank and traces, when no method reads them. They run only if asked for by name.
    optional: frozenset[Node]


def make_plan(experiment: Experiment) -> Plan:
    sources = Sources()
    planner = _Planner(experiment, sources)
    if experiment.studied:  # again, so that only what differs between values is named for one
        everywhere = {key for key, count in planner.keys.items() if count >= len(experiment.setups)}
        planner = _Planner(experiment, sources, everywhere)
    needed = with_upstream(
        node for node in planner.nodes.values() if node.stage in (train.STAGE, transfer.STAGE)
    )
    config = ReportConfig(title=experiment.name, studied=experiment.studied, cases=tuple(planner.cases))
    # As text, so that the order of the fits, which is that of the table, is part of the key.
    settings = {"report": {"layout": config.model_dump_json(exclude=later_defaults(config))}}
    final = Node(report.STAGE, "report", config, settings, {node.name: node for node in needed})
    nodes = with_upstream([*planner.nodes.values(), final])
    return Plan(tuple(nodes), frozenset(nodes) - {*needed, final})


class _Planner:
    def __init__(self, experiment: Experiment, sources: Sources, shared: Container[str] = ()) -> None:
        self.sources, self.shared = sources, shared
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
        padded = self._padded(zoo, setup.pad, setup.holdout)
        further = {
            name: self._padded(each, setup.pad, None, f" for {name}") for name, each in setup.transfer.items()
        }
        bank = self._bank(setup, padded)
        traces = self._traces(setup, padded, bank)
        fits: dict[str, tuple[str, ...]] = {}
        for method in setup.methods:
            inputs, own = {"pad": padded}, {"methods": {method.name: _described(method)}}
            if method.cached_capture:
                inputs["probes"] = bank
                inputs |= {
                    f"trace {index}": traces[each] for index, each in enumerate(_captures(setup, method))
                }
            if search := setup.searches.get(method.name):
                settings = own | {"sweep": keyed(search.config, exclude={"preset", "spaces"})}
                node = Node(
                    sweep.STAGE, f"sweep {method.name}", search, settings, inputs, {"method": method.name}
                )
                inputs = inputs | {"sweep": self.add(node)}
            for seed in setup.seeds:
                name, tags = f"{method.name} seed {seed}", {"method": method.name, "seed": seed}
                config = train.TrainConfig(method, seed)
                fit = self.add(
                    Node(train.STAGE, f"train {name}", config, {**own, "seed": seed}, inputs, tags)
                )
                factory = zoo.architecture.import_path if isinstance(zoo, FolderZoo) else None
                fits[fit.name] = tuple(
                    self._transfer(fit, name, transfer.Order(other, factory, method.import_path), each).name
                    for other, each in further.items()
                )
        return Case(
            value=value,
            zoo=zoo.name,
            forward=zoo.forward,
            threshold=getattr(zoo, "threshold", None),
            source=padded.inputs["zoo"].name,
            fits=fits,
        )

    def _transfer(self, fit: Node, name: str, order: transfer.Order, padded: Node) -> Node:
        other = order.name
        inputs, tags = {"train": fit, "pad": padded}, {**fit.tags, "zoo": other}
        return self.add(
            Node(transfer.STAGE, f"transfer {name} to {other}", order, {"transfer": other}, inputs, tags)
        )

    def _padded(
        self, zoo: ZooSettings, config: pad.PadConfig, holdout: Holdout | None, suffix: str = ""
    ) -> Node:
        settings = {"pad": keyed(config), "zoo": {"forward": zoo.forward}}
        if holdout:
            settings["holdout"] = keyed(holdout)
        order = pad.Order(config, zoo.forward, holdout)
        source = self.sources.node(zoo, suffix, self.add)
        return self.add(Node(pad.STAGE, f"pad{suffix}", order, settings, {"zoo": source}))

    def _bank(self, setup: Setup, padded: Node) -> Node:
        config, learner = setup.probes, setup.learner
        settings = config.in_effect()
        if config.file:
            settings["file"] = fingerprint(config.file, "probes.file")
        if learner:
            settings |= {"method": learner.name, **_described(learner)}
        order = probes.Order(config, learner)
        return self.add(Node(probes.STAGE, "probes", order, {"probes": settings}, {"pad": padded}))

    def _traces(self, setup: Setup, padded: Node, bank: Node) -> dict[Capture, Node]:
        """A dataset for each distinct capture, named after its first reader when there are several."""
        readers: dict[Capture, str] = {}
        for method in setup.methods:
            for index, capture in enumerate(_captures(setup, method)):
                readers.setdefault(capture, method.name + (f" ({index + 1})" if index else ""))
        nodes = {}
        for index, (capture, reader) in enumerate((readers or {Capture(): ""}).items()):
            name, settings = (
                f"trace for {reader}" if index else "trace",
                {"capture": keyed(capture)},
            )
            nodes[capture] = self.add(
                Node(trace.STAGE, name, capture, settings, {"pad": padded, "probes": bank})
            )
        return nodes


def _captures(setup: Setup, method: MethodSpec) -> list[Capture]:
    search = setup.searches.get(method.name)
    return search.captures() if search else list(filter(None, [method.cached_capture]))


def _described(method: MethodSpec) -> dict[str, object]:
    code = {"code": code_fingerprint(method.import_path, "methods")} if method.import_path else {}
    return method.keyed() | code
