"""Look a family up by name, and read its architectures, configs and checkpoints."""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny, TypeAdapter, ValidationInfo

from hiddenprobe.core import migrations
from hiddenprobe.core.discovery import discover
from hiddenprobe.core.errors import InputError, WrongTensors, unknown
from hiddenprobe.core.settings import mistakes_named, parse
from hiddenprobe.networks import hparams
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.other_formats import format_of_tensors
from hiddenprobe.networks.state_dicts import StateDict, finite


@cache
def families() -> dict[str, Family[Any, Any]]:
    return discover("hiddenprobe.networks.families", "FAMILY")


def get_family(name: object) -> Family[Any, Any]:
    if not isinstance(name, str) or name not in families():
        raise InputError(unknown("family", name, families()))
    return families()[name]


@lru_cache(maxsize=2**16)
def parse_architecture(text: str) -> Architecture:
    """Read the JSON in a table's `architecture` column."""
    fields = migrations.architecture(json.loads(text))
    return parse(get_family(fields.get("family")).architecture_class, fields, "architecture")


@lru_cache(maxsize=2**16)
def layout_of(architecture: str, slots: tuple[Shape, ...] | None = None) -> Layout:
    """Return the shared layout of an architecture given as JSON, unpadded unless `slots` are given."""
    parsed = parse_architecture(architecture)
    return Layout(parsed, slots) if slots else Layout.unpadded(parsed)


def _validate_family_config(raw: Any, info: ValidationInfo) -> Any:
    if not isinstance(raw, Mapping):
        return raw
    fields = {key: value for key, value in raw.items() if value is not None}
    if "family" not in fields:
        raise InputError(f"'family' is missing. Choose from: {', '.join(families())}.")
    family = get_family(fields["family"])
    keys = [key for key in family.config_class.model_fields if key not in ("family", "from_hparams")]
    for key in fields:
        in_some_family = any(key in other.config_class.model_fields for other in families().values())
        if in_some_family and key not in family.config_class.model_fields:
            raise InputError(f"the family {family.name} takes no '{key}'. It takes: {', '.join(keys)}.")
    rules = {key: value for key, value in fields.items() if key in keys and any(hparams.named_in(value))}
    if "factory" in rules:
        raise InputError("a log cannot name code. Use one factory, and take its 'arguments' from hparams.")
    if rules:
        fields = {key: value for key, value in fields.items() if key not in rules}
        fields["from_hparams"] = fields.get("from_hparams", {}) | json.loads(json.dumps(rules))
    return family.config_class.model_validate(fields, context=info.context)


# The type of a setting that holds the config of any family.
AnyArchitectureConfig = Annotated[
    SerializeAsAny[ArchitectureConfig], BeforeValidator(_validate_family_config)
]
_CONFIG = TypeAdapter[ArchitectureConfig](AnyArchitectureConfig)


def parse_config(raw: object, section: str = "") -> ArchitectureConfig:
    """Validate architecture settings, naming each mistake by its key under `section`."""
    with mistakes_named(section):
        return _CONFIG.validate_python(raw)


def changed_config(config: ArchitectureConfig, changes: Mapping[str, Any], where: str) -> ArchitectureConfig:
    """Return `config` with `changes` applied. An error begins with `where`, the changes' source."""
    if not changes:
        return config
    try:
        return parse_config(config.given() | dict(changes))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def with_overrides(
    config: ArchitectureConfig, overrides: Mapping[str, Any], where: str
) -> tuple[ArchitectureConfig, dict[str, Any]]:
    """Return a predictor's config to find networks by, and the settings that each of them is to be given.

    An override that names a hyperparameter is in both, so that a run which lacks it is refused.
    """
    rules = {key: value for key, value in overrides.items() if any(hparams.named_in(value))}
    fixed = {key: value for key, value in overrides.items() if key not in rules}
    config = changed_config(config, rules, where)
    return config, fixed | ({"from_hparams": config.from_hparams} if rules else {})


def network_from_state_dict(
    state_dict: StateDict, config: ArchitectureConfig
) -> tuple[Architecture, np.ndarray]:
    """Return a checkpoint's architecture, and its weights as one vector."""
    if not state_dict:
        raise WrongTensors("it holds no tensors")
    try:
        architecture, tensors = get_family(config.family).load(state_dict, config)
    except WrongTensors as error:
        other = format_of_tensors(state_dict)
        raise WrongTensors(f"{error.detail}. It may be {other}") if other else error from None
    if any(map(np.iscomplexobj, tensors)):
        raise WrongTensors("it has complex numbers where the architecture has real ones")
    return architecture, finite(np.concatenate([tensor.ravel() for tensor in tensors], dtype=np.float32))


def as_run(architecture: Architecture, forward: str) -> Architecture:
    """Return the architecture that runs under a zoo's `forward` setting."""
    if forward == "probegen":
        return get_family(architecture.family).as_probegen_runs_it(architecture)
    return architecture
