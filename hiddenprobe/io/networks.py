"""A network as a caller gives it: a module, a state dict or a checkpoint's path."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError, Unreadable, describe_error
from hiddenprobe.core.paths import expand_home, printable
from hiddenprobe.io.states import MAX_MEMBER_MB, read_state
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.layout import layout_of
from hiddenprobe.networks.registry import network_from_state_dict
from hiddenprobe.networks.state_dicts import StateDict, unwrapped_names

Network = nn.Module | Mapping[str, Tensor] | str | os.PathLike[str]


class LoadedNetwork(NamedTuple):
    name: str
    architecture: Architecture
    weights: np.ndarray


def name_of(network: Network, index: int) -> str:
    """Return what messages call the network: its path, or its index in the caller's list."""
    return printable(network) if isinstance(network, str | os.PathLike) else f"network {index}"


def check_several(networks: object, message: str) -> None:
    """Refuse one network where a list of them is expected. A loop over it would give its parts."""
    is_single = isinstance(networks, str | bytes | os.PathLike | Mapping | nn.Module)
    if not isinstance(networks, Iterable) or (is_single and not isinstance(networks, nn.ModuleList)):
        raise InputError(message)


def read(network: Network, name: str, config: ArchitectureConfig) -> LoadedNetwork:
    """Load a network as `config` describes it. An InputError calls it `name`."""
    if missing := config.missing():
        raise InputError(
            f"{name}: weights do not say its {' or '.join(missing)}. Give the setting '{missing[0]}'."
        )
    try:
        if isinstance(network, str | os.PathLike):
            state = read_state(expand_home(network), MAX_MEMBER_MB * 2**20)
        elif isinstance(network, nn.Module | Mapping):
            state = _arrays(network.state_dict() if isinstance(network, nn.Module) else network)
        else:
            raise InputError(f"{name} is a {type(network).__name__}, not a module, a state dict or a path.")
        return LoadedNetwork(name, *network_from_state_dict(state, config))
    except Unreadable as error:
        raise InputError(f"{name}: {error}.") from None


def _arrays(state: Mapping[Any, Any]) -> StateDict:
    """Return the tensors as float32. Other entries, such as an epoch's number, are left out."""
    arrays = {}
    for key, value in state.items():
        try:
            if isinstance(value, Tensor):
                arrays[str(key)] = value.detach().float().cpu().numpy()
            elif isinstance(value, np.ndarray):
                with np.errstate(over="ignore"):
                    arrays[str(key)] = value.astype(np.float32, casting="same_kind")
            elif value is not None and str(key).rpartition(".")[2] in ("weight", "bias"):
                raise TypeError(f"it is a {type(value).__name__}, not a tensor")
        except (RuntimeError, TypeError, ValueError) as error:  # such as a meta, lazy or sparse tensor
            raise Unreadable("wrong tensors", f"cannot read '{key}' ({describe_error(error)})") from None
    return unwrapped_names(arrays)


def batch_of(loaded: list[LoadedNetwork]) -> NetworkBatch:
    """Return the networks as one unpadded batch."""
    layouts = [layout_of(network.architecture.model_dump_json()) for network in loaded]
    return NetworkBatch.of(layouts, [network.weights for network in loaded])
