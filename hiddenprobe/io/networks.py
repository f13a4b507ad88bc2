"""A network as a caller gives it: a module, a state dict or a checkpoint's path."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.paths import expand_home, printable
from hiddenprobe.io.checkpoint import LoadedNetwork, load_network
from hiddenprobe.io.formats.detection import may_state_settings
from hiddenprobe.io.formats.live_objects import LiveObject
from hiddenprobe.io.formats.opening import MAX_MEMBER_MB
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.networks.registry import layout_of

__all__ = [
    "LoadedNetwork",
    "Network",
    "batch_of",
    "check_several",
    "name_of",
    "read",
    "read_or_refuse",
    "states_settings",
]

Network = nn.Module | Mapping[str, Any] | list[Any] | tuple[Any, ...] | str | os.PathLike[str]


def name_of(network: Network, index: int, noun: str = "network") -> str:
    """Return what messages call the network: its path, or its index in the caller's list."""
    return printable(network) if isinstance(network, str | os.PathLike) else f"{noun} {index}"


def check_several(networks: object, message: str) -> None:
    """Refuse one network where a list of them is expected. A loop over it would give its parts."""
    is_single = isinstance(networks, str | bytes | os.PathLike | Mapping | nn.Module)
    if not isinstance(networks, Iterable) or (is_single and not isinstance(networks, nn.ModuleList)):
        raise InputError(message)


def states_settings(network: Network) -> bool:
    """Return whether a network may state its own architecture, so that a missing setting is no error yet."""
    return isinstance(network, str | os.PathLike) and may_state_settings(expand_home(network))


def read(
    network: Network, name: str, config: ArchitectureConfig, inherited: Collection[str] = ()
) -> LoadedNetwork:
    """Load a network as `config` describes it. An InputError calls it `name`.

    `inherited` names the settings that come from a predictor's zoo, and not from the caller.
    """
    try:
        return read_or_refuse(network, name, config, inherited)
    except Unreadable as error:
        raise InputError(f"{name}: {error}.") from None


def read_or_refuse(
    network: Network, name: str, config: ArchitectureConfig, inherited: Collection[str] = ()
) -> LoadedNetwork:
    """Do as `read` does, but pass on Unreadable, whose reason tells what is wrong with a file."""
    if (missing := config.missing()) and not states_settings(network):
        raise InputError(
            f"{name}: weights do not say its {' or '.join(missing)}. Give the setting '{missing[0]}'."
        )
    source: Path | LiveObject
    if isinstance(network, str | os.PathLike):
        source = expand_home(network)
    elif isinstance(network, nn.Module | Mapping | list | tuple):
        source = LiveObject(network)
    else:
        raise InputError(f"{name} is a {type(network).__name__}, not a module, a state dict or a path.")
    return load_network(source, name, config, MAX_MEMBER_MB * 2**20, inherited)


def batch_of(loaded: list[LoadedNetwork]) -> NetworkBatch:
    """Return the networks as one unpadded batch."""
    layouts = [layout_of(network.architecture.model_dump_json()) for network in loaded]
    if references := [network.reference for network in loaded if network.reference]:
        return ReferenceBatch.of_references(layouts, references)
    return NetworkBatch.of(layouts, [network.weights for network in loaded])
