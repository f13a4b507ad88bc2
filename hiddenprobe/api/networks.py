"""The argument `networks` of the public functions."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from hiddenprobe.core.buckets import is_in_bucket
from hiddenprobe.core.errors import InputError, as_text
from hiddenprobe.core.paths import expand_home
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.find import NothingFound, checkpoint_at, find_networks, named_source, with_its_run
from hiddenprobe.io.folders.strays import reason_to_skip
from hiddenprobe.io.formats.live_objects import LiveObject
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import read_networks, usable
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import get_family

PathName = str | os.PathLike[str]
Network = nn.Module | Mapping[str, Any] | list[Any] | tuple[Any, ...] | PathName
Networks = Iterable[Network] | PathName  # a path is that of a folder
Finder = Callable[[list[str], ArchitectureConfig, ReadingLog], list[Source]]


def is_folder(networks: object) -> bool:
    if not isinstance(networks, str | os.PathLike):
        return False
    return "://" in str(networks) or os.path.isdir(expand_home(networks))


def check_several(networks: object, message: str) -> None:
    """Refuse one network where a folder or a list is expected. A loop over it would give its parts."""
    if is_folder(networks) or isinstance(networks, nn.ModuleList):
        return
    if isinstance(networks, str | os.PathLike) and not os.path.exists(expand_home(networks)):
        raise InputError(f"{message} There is no folder {str(networks)!r:.200}.")
    if not isinstance(networks, Iterable) or isinstance(networks, str | bytes | Mapping | nn.Module):
        raise InputError(message)


def sources_of(
    networks: Networks,
    config: ArchitectureConfig,
    log: ReadingLog,
    noun: str = "network",
    find: Finder = find_networks,
) -> Iterator[Source]:
    """Yield a source for each network as the caller's iterable gives it, and for each one in a folder."""
    if isinstance(networks, str | os.PathLike):
        yield from find([os.fsdecode(networks)], config, log)
        return
    for index, network in enumerate(networks):
        yield from _found_in(network, config, log, find) or [
            with_its_run(source_of(network, f"{noun} {index}"), config, log)
        ]


def _found_in(item: Network, config: ArchitectureConfig, log: ReadingLog, find: Finder) -> list[Source]:
    """Return what a folder in a list holds. One that is itself a checkpoint is just that one."""
    if not isinstance(item, str | os.PathLike) or not is_folder(item):
        return []
    if "://" not in str(item) and checkpoint_at(expand_home(item), get_family(config.family)):
        return []
    try:
        found = find([os.fsdecode(item)], config, log)
    except NothingFound:
        found = []
    found = [each for each in found if each.name == str(item).rstrip("/")] or found
    # Without a network it is refused as one, and so no result is missing from the caller's list unnoticed.
    has_network = any(
        not (isinstance(each.location, Path) and reason_to_skip(each.location)) for each in found
    )
    return found if has_network else []


def source_of(network: Network, name: str) -> Source:
    """Return one network's source. It is called `name` unless it has a path."""
    if isinstance(network, str | os.PathLike):
        return (
            Source(str(network), Location.of(network))
            if is_in_bucket(network)
            else named_source(expand_home(network))
        )
    return Source(name, LiveObject(network))


def read(network: Network, name: str, config: ArchitectureConfig) -> LoadedNetwork:
    """Return one network, or raise InputError."""
    return next(usable(read_networks([source_of(network, name)], config), ReadingLog(strict=True)))


def warn(messages: Iterable[str]) -> None:
    """Warn the caller of the public function that calls this, past that function's decorator."""
    for message in messages:
        warnings.warn(as_text(message), stacklevel=4)
