"""Turn an experiment into the artifacts that it needs."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from hiddenprobe.core.keys import digest
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.capture import Capture
from hiddenprobe.probes.given import read_probes
from hiddenprobe.ranking.settings import capture_for
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.settings import ZooSettings
from pipeline.config.experiment import Experiment, Setup
from pipeline.planning.fingerprints import NO_FILES, Fingerprints, code_fingerprint
from pipeline.planning.nodes import Node, with_upstream
from pipeline.planning.ranking import rank_spec
from pipeline.planning.zoos import Labelling, ZooNodes
from stages import compare, explain, external, probes, rank, report, sweep, trace, train, transfer
from stages.report.config import Case, ReportConfig


@dataclass(frozen=True)
class Plan:
    # In an order in which they can run.
    nodes: tuple[Node, ...]
    # The bank and traces, when no method reads them. They run only if asked for by name.
    optional: frozenset[Node]


def make_plan(experiment: Experiment, zoos: ZooNodes | None = None) -> Plan:
    """Plan the experiment. Until a folder is ingested, the plan rests on a sample of its checkpoints."""
    zoos = zoos or ZooNodes()
    setups = experiment.setups(zoos.properties)
    planner = _Planner(experiment.studied, setups, zoos)
    if experiment.studied:  # again, so that a shared artifact is not named after one value
        shared_keys = {key for key, count in planner.keys.items() if count >= len(setups)}
        planner = _Planner(experiment.studied, setups, zoos, shared_keys)
    needed = with_upstream(
        node
        for node in planner.nodes.values()
        if node.stage in (train.STAGE, external.STAGE, transfer.STAGE, explain.STAGE)
    )
    compared = with_upstream(
        node for node in planner.nodes.values() if node.stage in (compare.STAGE, rank.STAGE)
    )
    if not needed:
        return Plan(tuple(compared), frozenset())
    config = ReportConfig(title=experiment.name, studied=experiment.studied, cases=tuple(planner.cases))
    # As text, so that the order of the fits, which is that of the table, is part of the key.
    settings = {"report": {"layout": config.model_dump_json()}}
    report_node = Node(report.STAGE, "report", config, settings, {node.name: node for node in needed})
    nodes = with_upstream([*planner.nodes.values(), report_node])
    return Plan(tuple(nodes), frozenset(nodes) - {*needed, *compared, report_node})


class _Planner:
    def __init__(
        self,
        studied: str | None,
        setups: Mapping[str | None, Setup],
        zoos: ZooNodes,
        shared: Container[str] = (),
    ) -> None:
        self.zoos, self.shared = zoos, shared
        self.keys: Counter[str] = Counter()
        self.nodes: dict[str, Node] = {}  # by key, so that a study shares what its values do not change
        self.cases = []
        for value, setup in setups.items():
            self.study = {} if value is None else {"study": studied, "study_value": value}
            self.cases.append(self.case(value, setup))

    def add(self, node: Node) -> Node:
        self.keys[node.key] += 1
        if self.study and node.key not in self.shared:
            name = f"{node.name} [{self.study['study']}={self.study['study_value']}]"
            node = replace(node, name=name, tags={**node.tags, **self.study})
        return self.nodes.setdefault(node.key, node)

    def case(self, value: str | None, setup: Setup) -> Case:
        zoo, labelling = setup.zoo, self.zoos.labelling(setup.zoo, setup.holdout)
        padded = self.zoos.pad(zoo, setup.pad, setup.holdout, "", self.add)
        other_zoos = {}
        for name, other in setup.transfer.items():
            other_pad = self.zoos.pad(other, setup.pad, None, f" for {name}", self.add)
            other_zoos[name] = other_pad, self.zoos.labelling(other, None)
        bank = self.add(self._bank(setup.probes, setup.bank_method, padded, labelling))
        traces = self._traces(setup, padded, bank)
        if setup.compare:
            self._comparison(setup, padded, bank, traces)
        if setup.rank:
            self._ranking(setup, padded, bank, traces[capture_for(bool(setup.probes.file))])

        factory = zoo.architecture.import_path if isinstance(zoo, FolderZoo) else None
        fits: dict[str, tuple[str, ...]] = {}
        explanations = {}
        for method in setup.methods:
            inputs = {"pad": padded}
            if method.cached_capture:
                inputs["probes"] = bank
                for index, capture in enumerate(_captures(setup, method)):
                    inputs[f"trace {index}"] = traces[capture]
            for fit in self._fits(setup, method, inputs, labelling):
                fits[fit.name] = tuple(
                    self._transfer(fit, transfer.TransferSpec(name, factory, method.import_path), *other).name
                    for name, other in other_zoos.items()
                )
                if setup.explain and method.mode != "weights" and fit.tags["seed"] == setup.seeds[0]:
                    explanations[method.title] = self._explanation(fit, method, labelling).name
        for name, files in setup.external.items():
            fits |= {
                self._external(name, file, seed, padded, labelling).name: ()
                for seed, file in enumerate(files)
            }
        if setup.probe_labels and setup.methods and _predicts_one_number(labelling, zoo):
            fits[
                self._probe_score(setup.probe_labels, padded, traces[capture_for(True)], labelling).name
            ] = ()
        return Case(
            value=value,
            zoo=zoo.name,
            forward=zoo.forward,
            threshold=getattr(zoo, "threshold", None),
            source=padded.inputs["zoo"].name,
            pad=padded.name,
            fits=fits,
            labels=dict(setup.labels),
            explanations=explanations,
            units=zoo.units if isinstance(zoo, FolderZoo) else None,
            targets=zoo.units_by_target(),
            origin=f"the folder {Path(zoo.source).name}"
            if isinstance(zoo, FolderZoo)
            else f"the zoo {zoo.name}",
        )

    def _fits(
        self, setup: Setup, method: MethodSpec, inputs: dict[str, Node], labelling: Labelling
    ) -> Iterator[Node]:
        """Yield the method's fit for each seed, after its sweep if it has one."""
        settings, tags = {"methods": {method.title: _key_settings(method)}}, {"method": method.title}
        if search := setup.searches.get(method.title):
            sweep_settings = settings | {
                "sweep": search.config.model_dump(mode="json", exclude={"preset", "spaces"})
            }
            node = Node(sweep.STAGE, f"sweep {method.title}", search, sweep_settings, inputs, tags)
            inputs = inputs | {"sweep": self.add(labelling.apply(node))}
        for seed in setup.seeds:
            name, config = f"train {method.title} seed {seed}", train.TrainSpec(method, seed)
            node = Node(train.STAGE, name, config, {**settings, "seed": seed}, inputs, {**tags, "seed": seed})
            yield self.add(labelling.apply(node))

    def _external(self, name: str, file: Path, seed: int, padded: Node, labelling: Labelling) -> Node:
        reads = Fingerprints.of([file], f"methods.{name}.predictions")
        settings = {"methods": {name: {"predictions": reads.digests[file]}}, "seed": seed}
        config, tags = external.ExternalSpec(name, file, seed), {"method": name, "seed": seed}
        node = Node(external.STAGE, f"external {name} seed {seed}", config, settings, {"pad": padded}, tags)
        return self.add(labelling.apply(replace(node, reads=reads)))

    def _probe_score(
        self, labels: list[list[float]], padded: Node, traced: Node, labelling: Labelling
    ) -> Node:
        """Add the baseline that is each network's plain score on the labelled probes."""
        config, name = external.ProbeScoreSpec(labels), external.PROBE_SCORE
        settings, inputs = {"probes": {"labels": digest(labels)}}, {"pad": padded, "trace": traced}
        node = Node(external.STAGE, f"external {name}", config, settings, inputs, {"method": name, "seed": 0})
        return self.add(labelling.apply(node))

    def _ranking(self, setup: Setup, padded: Node, bank: Node, traced: Node) -> None:
        spec = rank_spec(setup, padded.labels.folder if padded.labels else None)
        # As they were understood, so that saving a table another way changes nothing.
        understood = {"scores": digest(spec.scores), "runs": digest(spec.runs)}
        settings = {
            "rank": spec.config.model_dump(mode="json", exclude={"scores"}) | understood,
            "probes": {"labels": digest(spec.labels)},
        }
        inputs = {"trace": traced, "probes": bank, "pad": padded, "zoo": padded.inputs["zoo"]}
        self.add(Node(rank.STAGE, "rank", spec, settings, inputs, labels=padded.labels))

    def _explanation(self, fit: Node, method: MethodSpec, labelling: Labelling) -> Node:
        node = Node(
            explain.STAGE, f"explain {method.title}", method, {}, {**fit.inputs, "train": fit}, fit.tags
        )
        return self.add(labelling.apply(node))

    def _transfer(self, fit: Node, config: transfer.TransferSpec, padded: Node, labelling: Labelling) -> Node:
        name = f"transfer {fit.tags['method']} seed {fit.tags['seed']} to {config.name}"
        inputs, tags = {"train": fit, "pad": padded}, {**fit.tags, "zoo": config.name}
        return self.add(
            labelling.apply(Node(transfer.STAGE, name, config, {"transfer": config.name}, inputs, tags))
        )

    def _comparison(self, setup: Setup, padded: Node, bank: Node, traces: dict[Capture, Node]) -> None:
        """Add the stage `compare`. By default it probes as the command does, which the methods may not."""
        assert setup.compare
        if setup.compare_probes is None:
            traced = traces[Capture()]
        else:
            bank = self._bank(setup.compare_probes, None, padded, Labelling())
            bank = self.add(replace(bank, name="probes for compare", made_for="compare"))
            traced = self.add(
                replace(_trace("trace for compare", Capture(), padded, bank), made_for="compare")
            )
        inputs = {"trace": traced, "probes": bank, "pad": padded, "zoo": padded.inputs["zoo"]}
        settings = {"compare": setup.compare.model_dump(mode="json")}
        self.add(Node(compare.STAGE, "compare", setup.compare, settings, inputs, labels=padded.labels))

    def _bank(
        self, config: probes.ProbesConfig, bank_method: MethodSpec | None, padded: Node, labelling: Labelling
    ) -> Node:
        settings, reads = config.in_effect(), NO_FILES
        if config.file:
            files = cast(list[Path], read_probes(config.file)) if config.file.is_dir() else [config.file]
            reads = Fingerprints.of(files, "probes.file")
            settings["file"] = digest(reads.in_order())
        if bank_method:
            settings |= {"method": bank_method.name, **_key_settings(bank_method)}
        spec = probes.ProbesSpec(config, bank_method)
        node = Node(probes.STAGE, "probes", spec, {"probes": settings}, {"pad": padded}, reads=reads)
        return labelling.apply(node) if bank_method else node

    def _traces(self, setup: Setup, padded: Node, bank: Node) -> dict[Capture, Node]:
        """Return a trace for each distinct capture. All but the first are named after a method."""
        readers: dict[Capture, str] = {}
        for method in setup.methods:
            for index, capture in enumerate(_captures(setup, method)):
                readers.setdefault(capture, method.title + (f" ({index + 1})" if index else ""))
        if setup.compare and setup.compare_probes is None:
            readers.setdefault(Capture(), "compare")
        if setup.rank or (setup.probe_labels and setup.methods):
            readers.setdefault(capture_for(bool(setup.probes.file)), "rank")
        return {
            capture: self.add(_trace(f"trace for {reader}" if index else "trace", capture, padded, bank))
            for index, (capture, reader) in enumerate((readers or {Capture(): ""}).items())
        }


def _predicts_one_number(labelling: Labelling, zoo: ZooSettings) -> bool:
    labels = labelling.labels.folder.labels if labelling.labels else None
    return isinstance(labels.task, Regression) if labels else bool(zoo.label_range)


def _trace(name: str, capture: Capture, padded: Node, bank: Node) -> Node:
    settings = {"capture": capture.model_dump(mode="json")}
    return Node(trace.STAGE, name, capture, settings, {"pad": padded, "probes": bank})


def _captures(setup: Setup, method: MethodSpec) -> list[Capture]:
    search = setup.searches.get(method.title)
    return search.captures() if search else list(filter(None, [method.cached_capture]))


def _key_settings(method: MethodSpec) -> dict[str, object]:
    code = {"code": code_fingerprint(method.import_path, "methods")} if method.import_path else {}
    return method.dump() | code | ({"method": method.name} if method.alias else {})
