"""From one checkpoint and the user's settings to an architecture and its weights."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hiddenprobe.core import buckets
from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.archives import check_size
from hiddenprobe.io.folders.parts import local_checkpoint
from hiddenprobe.io.formats.opening import open_checkpoint
from hiddenprobe.io.state_dicts.arrays import LazyTensor
from hiddenprobe.io.state_dicts.contents import CheckpointContents
from hiddenprobe.io.state_dicts.saved_objects import SavedObject
from hiddenprobe.io.state_dicts.selection import TensorSelection, select
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.registry import changed_config, get_family, network_from_state_dict, parse_config
from hiddenprobe.networks.shard_index import indexes_in, read_index
from hiddenprobe.networks.state_dicts import StateDict

SELECTING = ("state_key", "prefix", "ignore")
PER_LAYER = ("activation", "stride", "padding", "residual")


class LoadedNetwork(NamedTuple):
    name: str
    architecture: Architecture
    weights: np.ndarray
    warnings: tuple[str, ...] = ()
    # The settings that its file stated, spelled as a user would give them for a state dict.
    stated: Mapping[str, Any] = {}
    reference: Reference | None = None  # of a folder that its family opens itself; `weights` is then empty
    config: ArchitectureConfig | None = None  # with those settings; None for a row of a zoo table


def load_network(
    source: Path | Location | SavedObject,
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
    if not isinstance(source, SavedObject):
        for index in indexes_in(source) if isinstance(source, Path) else ():
            read_index(index)  # which refuses shards outside the folder, whoever goes on to open them
        folder = get_family(config.family).open_folder(str(source), config)
        if folder:
            no_weights = np.empty(0, np.float32)
            return LoadedNetwork(
                name, folder.architecture, no_weights, folder.warnings, {}, folder.reference, config
            )
    if isinstance(source, Location) and (stamp := buckets.stamp_of(source)):
        check_size(stamp.size, limit)  # before it is fetched
    opened = source if isinstance(source, SavedObject) else open_checkpoint(local_checkpoint(source), limit)
    warnings: tuple[str, ...] = ()
    if isinstance(opened, CheckpointContents):
        if opened.settings and not config.import_path:
            return _load_with_stated_settings(opened, name, config, inherited)
        warnings = opened.warnings
        opened = SavedObject(
            {key: LazyTensor(array.ndim, array.view) for key, array in opened.state_dict.items()}
        )
    _check_complete(config)
    contents = select(opened, TensorSelection(config.state_key, config.prefix, config.ignore, inherited))
    architecture, weights = network_from_state_dict(contents.state_dict, config)
    return LoadedNetwork(name, architecture, weights, warnings + contents.warnings, config=config)


def _check_complete(config: ArchitectureConfig) -> None:
    if missing := config.missing():
        raise Unreadable(
            "wrong settings",
            f"the weights do not say its {' or '.join(missing)}. Give the setting '{missing[0]}'",
        )


def _load_with_stated_settings(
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

    warnings, followed = list(contents.warnings), complete.given()
    for key, value in given.items():
        if key in inherited:
            continue
        if key in SELECTING:
            warnings.append(f"the setting '{key}' is not used, since the file states its own layers")
        elif value != followed.get(key) and not _builds_same_architecture(
            architecture, contents.state_dict, followed | {key: value}
        ):
            warnings.append(f"the file's own '{key}' is followed, and not the setting {value}")
    stated = _shareable_settings(contents.settings, config)
    return LoadedNetwork(
        name, architecture, weights, tuple(warnings), stated, config=changed_config(config, stated, name)
    )


def _parsed(settings: Mapping[str, Any]) -> ArchitectureConfig:
    try:
        return parse_config(settings)
    except InputError as error:
        raise Unreadable("wrong settings", str(error).rstrip(".")) from None


def _builds_same_architecture(
    architecture: Architecture, state_dict: StateDict, settings: Mapping[str, Any]
) -> bool:
    """Return whether `settings` only spell the architecture another way, as `same` spells a padding."""
    try:
        return network_from_state_dict(state_dict, parse_config(settings))[0] == architecture
    except InputError:
        return False


def _shareable_settings(stated: Mapping[str, Any], config: ArchitectureConfig) -> dict[str, Any]:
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
