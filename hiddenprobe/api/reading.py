"""A network as a caller gives it: a module, a state dict or a checkpoint's path."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from hiddenprobe.errors import InputError
from hiddenprobe.networks.architectures import Architecture
from hiddenprobe.networks.batch import Networks
from hiddenprobe.networks.layout import layout_of
from hiddenprobe.zoo.files import Unreadable
from hiddenprobe.zoo.files.states import read_state, unwrapped_names
from hiddenprobe.zoo.folder.assembly import assemble
from hiddenprobe.zoo.folder.blueprint import Blueprint
from hiddenprobe.zoo.folder.settings import MAX_MEMBER_MB

Network = nn.Module | Mapping[str, Tensor] | str | os.PathLike[str]


class Loaded(NamedTuple):
    name: str
    architecture: Architecture
    weights: np.ndarray


def name_of(network: Network, place: int) -> str:
    return os.fspath(network) if isinstance(network, str | os.PathLike) else f"network {place}"


def read(network: Network, name: str, blueprint: Blueprint) -> Loaded:
    if missing := blueprint.missing():
        raise InputError(
            f"{name}: weights do not say its {' or '.join(missing)}. Give the setting '{missing[0]}'."
        )
    try:
        if isinstance(network, str | os.PathLike):
            state = read_state(Path(network), MAX_MEMBER_MB * 2**20)
        elif isinstance(network, nn.Module | Mapping):
            tensors = network.state_dict() if isinstance(network, nn.Module) else network
            arrays = {
                key: each.detach().float().cpu().numpy()
                for key, each in tensors.items()
                if isinstance(each, Tensor)
            }
            state = unwrapped_names(arrays)
        else:
            raise InputError(f"{name} is a {type(network).__name__}, not a module, a state dict or a path.")
        return Loaded(name, *assemble(state, blueprint))
    except Unreadable as error:
        raise InputError(f"{name}: {error}.") from None


def batch_of(loaded: list[Loaded]) -> Networks:
    layouts = [layout_of(each.architecture.model_dump_json()) for each in loaded]
    return Networks.of(layouts, [each.weights for each in loaded])
