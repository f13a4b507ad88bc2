"""The one path from a checkpoint and the user's settings to an architecture and its weights."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hiddenprobe.core.errors import InputError, Unreadable, remark
from hiddenprobe.io.formats.opening import open_checkpoint
from hiddenprobe.io.formats.shards import indexes_in, read_index
from hiddenprobe.io.state_dicts.arrays import LazyTensor
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.io.state_dicts.saved_objects import SavedObject
from hiddenprobe.io.state_dicts.selection import TensorSelection, select
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.registry import get_family, network_from_state_dict, parse_config
from hiddenprobe.networks.state_dicts import StateDict

SELECTING = ("state_key", "prefix", "ignore")
PER_LAYER = ("activation", "stride", "padding", "residual")


class LoadedNetwork(NamedTuple):
    name: str
    architecture: Architecture
    weights: np.ndarray
    remarks: tuple[str, ...] = ()
    # The settings that its file stated, spelled as a user would give them for a state dict.
    stated: Mapping[str, Any] = {}
    reference: Reference | None = None  # of a folder that its family opens itself; `weights` is then empty


def load_network(
    source: Path | SavedObject,
    name: str,
    config: ArchitectureConfig,
    limit: int,
    inherited: Collection[str] = (),
) -> LoadedNetwork:
    """Load a checkpoint, or raise Unreadable.

    Args:
        source: Its path, or the object itself.
        name: What messages call it.
        config: The architecture settings, which an ONNX or a Keras file completes and outranks.
        limit: The most bytes that its files, or its tensors, may have.
        inherited: The keys of `config` that come from a predictor's zoo, and not from the caller.
    """
    if get_family(config.family).reads_folders:
        return _load_folder(source, name, config)
    opened = open_checkpoint(source, limit) if isinstance(source, Path) else source
    remarks: tuple[str, ...] = ()
    if isinstance(opened, CheckpointContents):
        if opened.settings and not config.import_path:
            return _as_the_file_states(opened, name, config, inherited)
        remarks = opened.remarks
        opened = SavedObject(
            {key: LazyTensor(array.ndim, array.view) for key, array in opened.state_dict.items()}
        )
    _check_complete(config)
    contents = select(opened, TensorSelection(config.state_key, config.prefix, config.ignore, inherited))
    return LoadedNetwork(
        name, *network_from_state_dict(contents.state_dict, config), remarks + contents.remarks
    )


def _load_folder(source: Path | SavedObject, name: str, config: ArchitectureConfig) -> LoadedNetwork:
    if not isinstance(source, Path):
        raise Unreadable(
            "wrong settings",
            f"the family {config.family} reads folders. Give one that `save_pretrained` wrote",
        )
    for index in indexes_in(source):
        read_index(index)  # which refuses shards outside the folder
    architecture, reference, remarks = get_family(config.family).open_folder(str(source), config)
    return LoadedNetwork(name, architecture, np.empty(0, np.float32), remarks, reference=reference)


def grouped_remarks(remarks_by_name: Iterable[tuple[str, Iterable[str]]]) -> list[str]:
    """Return a warning for each distinct remark, which counts and names the networks that share it."""
    names: dict[str, list[str]] = {}
    for name, remarks in remarks_by_name:
        for clause in remarks:
            names.setdefault(clause, []).append(name)
    return [remark(clause, sharing) for clause, sharing in names.items()]


def _check_complete(config: ArchitectureConfig) -> None:
    if missing := config.missing():
        raise Unreadable(
            "wrong settings",
            f"the file does not say its {' or '.join(missing)}. Give the setting '{missing[0]}'",
        )


def _as_the_file_states(
    contents: CheckpointContents, name: str, config: ArchitectureConfig, inherited: Collection[str]
) -> LoadedNetwork:
    if (family := contents.settings.get("family", config.family)) != config.family:
        raise Unreadable(
            "wrong settings", f"it holds a network of the family {family}, but 'family' is {config.family}"
        )
    given = config.given()
    complete = _parsed(given | {"order": contents.layer_order} | dict(contents.settings))
    _check_complete(complete)
    architecture, weights = network_from_state_dict(contents.state_dict, complete)

    remarks, followed = list(contents.remarks), complete.given()
    for key, value in given.items():
        if key in inherited:
            continue
        if key in SELECTING:
            remarks.append(f"the setting '{key}' is not used, since the file states its own layers")
        elif value != followed.get(key) and not _gives(
            architecture, contents.state_dict, followed | {key: value}
        ):
            remarks.append(f"the file's own '{key}' is followed, and not the setting {value}")
    return LoadedNetwork(
        name, architecture, weights, tuple(remarks), _as_a_user_would(contents.settings, config)
    )


def _parsed(settings: Mapping[str, Any]) -> ArchitectureConfig:
    try:
        return parse_config(settings)
    except InputError as error:
        raise Unreadable("wrong settings", str(error).rstrip(".")) from None


def _gives(architecture: Architecture, state_dict: StateDict, settings: Mapping[str, Any]) -> bool:
    """Return whether `settings` only spell the architecture another way, as `same` spells a padding."""
    try:
        return network_from_state_dict(state_dict, parse_config(settings))[0] == architecture
    except InputError:
        return False


def _as_a_user_would(stated: Mapping[str, Any], config: ArchitectureConfig) -> dict[str, Any]:
    """Return a file's settings in a form that networks of other depths and formats can share."""
    settings = {key: value for key, value in stated.items() if key != "order"}
    for key, value in settings.items():
        if key in PER_LAYER and isinstance(value, list | tuple) and len(set(value)) == 1:
            settings[key] = value = list(value[:1])
        # What goes without saying is None, as it is for a state dict.
        is_optional = key not in config.required and getattr(config, key) is None
        if is_optional and (key == "input_shape" or value in ("none", [None])):
            settings[key] = None
    return settings
