"""An experiment: a zoo, the methods to fit on it, and how. All input is checked here, once."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.paths import absolute_path
from hiddenprobe.core.settings import Settings, parse
from hiddenprobe.methods.spec import MethodSpec, check_installed, check_suits, resolve_method, with_matches
from hiddenprobe.methods.train_settings import TrainSettings
from hiddenprobe.zoo.catalog import ZOOS
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.settings import ZooSettings
from pipeline.config import yaml_config
from pipeline.config.methods import read_methods
from pipeline.config.study import Study
from pipeline.config.yaml_config import Document
from stages.compare import CompareConfig
from stages.pad import PadConfig
from stages.probes import ProbesConfig
from stages.rank import RankConfig
from stages.sweep.config import Search, SweepConfig
from stages.workers.resources import Resources

# Keys that hold paths. In a file they are relative to it; after --set, to the current folder.
PATH_KEYS = re.compile(
    r"probes\.(file|labels)|rank\.scores|methods\.[^.]+\.predictions|(zoo|transfer\.[^.]+)\.(source|data|labels)"
)


class ExperimentFile(Settings):
    """The top-level keys of an experiment file. Only `zoo` is required."""

    description: str | None = Field(None, description="Free text, which `hiddenprobe list` shows.")
    zoo: dict[str, Any] = Field(
        description="The networks and their labels: a zoo's `name` with its settings, or the name alone."
    )
    pad: PadConfig = Field(PadConfig(), description="How far networks are padded to share layer shapes.")
    probes: ProbesConfig = Field(ProbesConfig(), description="The fixed bank, which cached methods read.")
    methods: dict[str, dict[str, Any] | None] = Field(
        {"hiddenprobe": {}},
        min_length=1,
        description="The methods to fit, each with its own settings; or a list of their names.",
    )
    train: TrainSettings = Field(
        TrainSettings(), description="Training settings for every method. A method's own outrank them."
    )
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32, strict=True)], ...] = Field(
        (0,), min_length=1, description="Each method is fitted once with each seed."
    )
    sweep: SweepConfig | None = Field(
        None, description="A search for each method's settings, on the validation split."
    )
    study: Study | None = Field(None, description="Repeats the experiment at several values of one setting.")
    holdout: Holdout | None = Field(
        None, description="Takes some groups out of the three splits, and scores them as the split `holdout`."
    )
    transfer: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], dict[str, Any]] = Field(
        default_factory=dict,
        description="Further zoos of the same family, by names of your own. Every fit is scored on their "
        "test splits, as `transfer:<name>`.",
    )
    compare: CompareConfig | None = Field(
        None,
        description="Also compares the networks with each other, as a zoo without labels always does. "
        "`compare: {}` is enough.",
    )
    rank: RankConfig | None = Field(
        None,
        description="Also ranks the networks, by all that is known of them. `rank: {}` is enough.",
    )
    explain: bool = Field(
        False,
        description="Also measures how much each layer and each probe matters, for each probing method's "
        "first seed. That runs its readout on the test split once for each of them.",
    )
    resources: Resources = Field(
        Resources(), description="The size and number of each stage's workers. Changing them redoes nothing."
    )

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) != len(seeds):
            raise ValueError("a seed is listed twice.")
        return seeds


@dataclass(frozen=True)
class Setup:
    """All that decides the results, at one value of the study."""

    zoo: ZooSettings
    pad: PadConfig
    probes: ProbesConfig
    bank_method: MethodSpec | None  # whose fit makes a learned bank
    methods: tuple[MethodSpec, ...]
    seeds: tuple[int, ...]
    searches: Mapping[str, Search]  # by method
    holdout: Holdout | None
    transfer: Mapping[str, ZooSettings]
    compare: CompareConfig | None
    compare_probes: ProbesConfig | None  # where a comparison does not use `probes`
    external: Mapping[str, tuple[Path, ...]]  # tables of predictions, by name
    labels: Mapping[str, str]  # of methods, where they differ from the names
    explain: bool
    rank: RankConfig | None
    probe_labels: list[list[float]] | None


@dataclass(frozen=True)
class Experiment:
    """An experiment as it was written. Reading one opens no checkpoint."""

    name: str
    origin: str  # what the user called it, which errors begin with
    file: Path  # whose folder its paths are relative to
    # The setting that a study varies, and the sections at each value. With no study, they are under None.
    studied: str | None
    variants: Mapping[str | None, ExperimentFile]
    resources: Resources

    def setups(
        self, properties_of: Callable[[ZooSettings], ZooProperties] = lambda zoo: zoo.properties()
    ) -> dict[str | None, Setup]:
        """Resolve the methods, whose defaults depend on what the zoo's networks are like."""
        try:
            return {
                value: _setup(sections, self.file.parent, properties_of)
                for value, sections in self.variants.items()
            }
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None


def load(experiment: str, overrides: Sequence[str] = (), stages: Sequence[str | None] = ()) -> Experiment:
    """Read a packaged experiment or a YAML file, and apply `key=value` overrides.

    If `compare` or `rank` is among the `stages`, it is added, even if the experiment does not ask for it.
    """
    file = yaml_config.find(experiment)
    user_code.search([file.parent, Path.cwd()])
    document = _spelled_out(yaml_config.read(file))
    for key, value in map(yaml_config.parse_override, overrides):
        document = _spelled_out(yaml_config.with_values(document, {key: value}))
        changed = yaml_config.flatten({key: value})
        study = document.get("study")
        if isinstance(study, dict) and str(study.get("setting")) in changed:  # asks for that one value
            document = yaml_config.with_values(document, {"study.values": [changed[study["setting"]]]})
        paths = {
            name: path
            for name, path in changed.items()
            if PATH_KEYS.fullmatch(name) and isinstance(path, str) and "://" not in path
        }
        document = yaml_config.with_values(
            document, {name: str(absolute_path(path)) for name, path in paths.items()}
        )
    for stage in ("compare", "rank"):
        if stage in stages or stage in document:  # which YAML reads as null if it is empty
            document[stage] = document.get(stage) or {}
    try:
        sections = parse(ExperimentFile, document, base=file.parent)
        variants: dict[str | None, ExperimentFile] = {None: sections}
        if sections.study:
            documents = sections.study.variants(document)
            variants = {
                value: parse(ExperimentFile, variant, base=file.parent) for value, variant in documents
            }
    except InputError as error:
        raise InputError(f"{experiment}: {error}") from None
    studied = sections.study.setting if sections.study else None
    return Experiment(file.stem, experiment, file, studied, variants, sections.resources)


def _spelled_out(document: Document) -> Document:
    """Expand the short forms: a zoo's bare name, a list of methods, and a single seed."""
    document = dict(document)
    if isinstance(document.get("zoo"), str):
        document["zoo"] = {"name": document["zoo"]}
    methods = document.get("methods")
    methods = [methods] if isinstance(methods, str) else methods
    if isinstance(methods, list) and all(isinstance(name, str) for name in methods):
        document["methods"] = {name: {} for name in methods}
    if isinstance(document.get("seeds"), int):
        document["seeds"] = [document["seeds"]]
    return document


def _setup(
    sections: ExperimentFile, base: Path, properties_of: Callable[[ZooSettings], ZooProperties]
) -> Setup:
    zoo = _zoo(sections.zoo, base, "zoo")
    if not zoo.has_labels:
        _check_needs_no_labels(sections)
    probes, properties, compare_probes = sections.probes, properties_of(zoo), None
    noise = probes.model_copy(update={"smooth": False})
    if properties.inputs or properties.inr:  # vectors are drawn alike either way
        probes = noise
    elif probes.kind == "random" and "smooth" not in probes.model_fields_set:
        # A comparison's thresholds were chosen on noise.
        probes, compare_probes = (probes, noise) if zoo.has_labels or sections.rank else (noise, None)
    shared = sections.train.model_dump(exclude_unset=True)
    if "count" in probes.model_fields_set:
        shared["probes"] = probes.count
    entries = read_methods(sections.methods if zoo.has_labels else {}, shared, properties, base)
    methods, probe_labels = entries.fitted, probes.read_labels()
    if probe_labels:
        methods = [
            each.with_probe_labels(probe_labels) if each.takes_probe_labels else each for each in methods
        ]
    if sections.explain and all(method.mode == "weights" for method in methods):
        raise InputError("explain: only probing methods are explained, and this experiment has none.")
    bank_method = None
    if probes.kind == "learned":
        settings = {"size": probes.size, "epochs": probes.epochs}
        bank_method = resolve_method(
            probes.method, settings, {"probes": probes.count}, "probes.method", properties
        )
        bank_method = bank_method.changed(bank_method.settings.for_learning_probes)
        if not bank_method.learns_probes:
            raise InputError(
                f"probes.method: '{probes.method}' learns no probes. Use 'hiddenprobe' or 'probegen'."
            )
    for method in (*methods, *filter(None, [bank_method])):
        check_suits(method, properties)
        check_installed(method)
    methods = with_matches(methods)
    searches = _searches(sections.sweep, methods) if sections.sweep else {}
    transfer_zoos = {
        name: _zoo(section, base, f"transfer.{name}") for name, section in sections.transfer.items()
    }
    for name, other in transfer_zoos.items():
        if not other.has_labels:
            raise InputError(f"transfer.{name}: it needs 'labels' and 'target'.")
        if other.network_family != zoo.network_family:
            raise InputError(
                f"transfer.{name}: its family is {other.network_family}, "
                f"and the zoo's is {zoo.network_family}."
            )
    return Setup(
        zoo,
        sections.pad,
        probes,
        bank_method,
        tuple(methods),
        sections.seeds,
        searches,
        sections.holdout,
        transfer_zoos,
        sections.compare or (None if zoo.has_labels or sections.rank else CompareConfig()),
        compare_probes,
        entries.external,
        entries.labels,
        sections.explain,
        sections.rank,
        probe_labels,
    )


def _check_needs_no_labels(sections: ExperimentFile) -> None:
    keys = sorted(sections.model_fields_set & {"methods", "train", "seeds", "sweep", "holdout", "transfer"})
    if keys or sections.probes.kind == "learned":
        raise InputError(
            f"{keys[0] if keys else 'probes.kind: learned'} needs labels. Give zoo.target, a logged metric "
            "or a column of zoo.labels, or leave it out to only compare the checkpoints."
        )


def _searches(sweep: SweepConfig, methods: Sequence[MethodSpec]) -> dict[str, Search]:
    names = [method.title for method in methods]
    for name in sweep.spaces:
        if name not in names:
            raise InputError(f"sweep.spaces: {unknown('method of this experiment', name, names)}")
    return {method.title: search for method in methods if (search := sweep.of(method))}


def _zoo(section: Mapping[str, Any], base: Path, key: str) -> ZooSettings:
    if "name" not in section:
        raise InputError(f"{key}.name is missing. Choose from: {', '.join(ZOOS)}.")
    if str(section["name"]) not in ZOOS:
        raise InputError(f"{key}.name: {unknown('zoo', section['name'], ZOOS)}")
    return parse(ZOOS[section["name"]], section, key, base)
