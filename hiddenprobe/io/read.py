"""The one reader: from sources to networks. Each caller decides only what a `Rejected` means to it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiddenprobe.core import buckets
from hiddenprobe.core.errors import InputError, NotFinite, TooLarge, Unreadable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork, load_network
from hiddenprobe.io.folders.strays import reason_to_skip
from hiddenprobe.io.formats.detection import may_state_settings
from hiddenprobe.io.formats.opening import MAX_MEMBER_MB
from hiddenprobe.io.formats.zoo_table import ZooRow, ZooRows
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.references import parse_reference, read_weights
from hiddenprobe.io.sources import Source
from hiddenprobe.io.state_dicts.saved_objects import SavedObject
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.registry import changed_config, get_family, parse_architecture


class Changed(Unreadable):
    def __init__(self, detail: str) -> None:
        super().__init__("changed", detail)


class Rejected(NamedTuple):
    """A source that gave no network."""

    name: str
    error: InputError
    # Set for a file that merely lies among the checkpoints, such as an optimiser's state.
    skip_reason: str | None = None

    @property
    def message(self) -> str:
        return f"{self.name}: {self.error}." if isinstance(self.error, Unreadable) else str(self.error)


class PredictorRules(NamedTuple):
    """What a saved predictor asks of a new network. The config is then its zoo's, and not the caller's."""

    varying: Sequence[str]  # the settings that differed within its zoo, which each network must be given
    # Given an architecture and the network's name, returns it as the predictor runs it, or raises InputError.
    adapt: Callable[[Architecture, str], Architecture]


def read_networks(
    sources: Iterable[Source],
    config: ArchitectureConfig,
    max_megabytes: float = MAX_MEMBER_MB,
    rules: PredictorRules | None = None,
) -> Iterator[LoadedNetwork | Rejected]:
    """Read each source as it comes, and yield its network or why there is none. A zoo table gives many.

    Args:
        sources: One may be the same module as the last, with other weights.
        config: The architecture settings that the sources share.
        max_megabytes: The most that a checkpoint's files, or its tensors, may take.
        rules: Those of the predictor that is to score the networks, if any.
    """
    for source in sources:
        try:
            if isinstance(source.location, ZooRows):
                rows = (Source(name, row) for name, row in source.location.read())
                yield from read_networks(rows, config, max_megabytes, rules)
            elif isinstance(source.location, ZooRow):
                yield _read_row(source.name, source.location, config, rules)
            else:
                yield _read_checkpoint(source, config, int(max_megabytes * 2**20), rules)
        except InputError as error:
            yield rejected(source, error)


def checked_against(bank: Bank, result: LoadedNetwork | Rejected) -> LoadedNetwork | Rejected:
    """Reject a network that cannot read these probes, such as texts that are too long for it."""
    if isinstance(result, Rejected) or not bank:
        return result
    try:
        family = get_family(result.architecture.family)
        warnings = family.check_probes(result.architecture, result.reference, bank)
    except InputError as error:
        return Rejected(result.name, error.with_traceback(None))
    return result._replace(warnings=(*result.warnings, *warnings))


def usable(results: Iterable[LoadedNetwork | Rejected], log: ReadingLog) -> Iterator[LoadedNetwork]:
    """Yield the networks, and tell the log how they were read, and what was skipped or refused."""
    for result in results:
        if isinstance(result, LoadedNetwork):
            for clause in result.warnings:
                log.warn(clause, [result.name])
            yield result
        elif result.skip_reason:
            log.warn(result.skip_reason, [result.name])
        else:
            log.refuse(result.message)


def rejected(source: Source, error: InputError) -> Rejected:
    return Rejected(source.name, error.with_traceback(None), _skip_reason(source, error))


def check_unchanged(source: Source) -> None:
    """Refuse a checkpoint in a bucket that may have been read half old and half new."""
    if any(buckets.stamp_of(file) != stamp for file, stamp in source.objects.items()):
        raise Changed("it has been written since it was listed. Run again")


def lacks_settings(source: Source, config: ArchitectureConfig) -> bool:
    """Return whether it is plain, without reading it, that the source cannot be run."""
    has_own = source.settings or isinstance(source.location, ZooRow) or _may_state_settings(source.location)
    return bool(config.missing()) and not has_own


def _skip_reason(source: Source, error: InputError) -> str | None:
    if not source.in_folder or isinstance(error, NotFinite | Changed):
        return None
    if isinstance(source.location, Location) and not isinstance(error, TooLarge):
        with suppress(InputError):
            return reason_to_skip(buckets.local_file(source.location))
    return reason_to_skip(source.location) if isinstance(source.location, Path) else None


def _read_checkpoint(
    source: Source, shared: ArchitectureConfig, limit: int, rules: PredictorRules | None
) -> LoadedNetwork:
    name, location = source.name, source.location
    assert not isinstance(location, ZooRow | ZooRows)
    if isinstance(location, SavedObject) and not location.may_hold_network():
        raise InputError(f"{name} is a {type(location.root).__name__}, not a module, a state dict or a path.")
    config = changed_config(shared, source.settings, name)
    if lacking := [key for key in config.from_hparams or () if key not in source.settings]:
        rule = (config.from_hparams or {})[lacking[0]]
        raise Unreadable(
            "wrong settings",
            f"'{lacking[0]}' is {rule}, which no log beside it gives. Give the setting '{lacking[0]}'",
        )
    if rules and rules.varying and not _may_state_settings(location):
        _check_given(rules.varying, source.settings, name)
    inherited = shared.given().keys() - source.settings.keys() if rules else ()
    network = load_network(location, name, config, limit, inherited)
    check_unchanged(source)
    if not rules:
        return network
    _check_given(rules.varying, {*source.settings, *network.stated}, name)
    return network._replace(architecture=rules.adapt(network.architecture, name))


def _may_state_settings(location: object) -> bool:
    return isinstance(location, Path | Location) and may_state_settings(Path(str(location)))


def _check_given(varying: Sequence[str], given: Collection[str], name: str) -> None:
    # A frequency is asked for separately, and only of a network that has sines.
    missing = [key for key in varying if key not in (*given, "frequency")]
    if missing:
        raise InputError(
            f"{name}: the predictor's zoo had more than one {missing[0]}, and weights do not say it. "
            f"Give the setting '{missing[0]}'."
        )


def _read_row(
    name: str, row: ZooRow, config: ArchitectureConfig, rules: PredictorRules | None
) -> LoadedNetwork:
    """A row has its own architecture. Any code that this names must be the code that the caller named."""
    try:
        architecture, weights = parse_architecture(row.architecture), np.asarray(row.weights, np.float32)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a row of a zoo table ({error}).") from None
    if rules:
        architecture = rules.adapt(architecture, name)
    family = get_family(architecture.family)
    if architecture.import_path not in (None, config.import_path):
        raise InputError(f"{name} is built by your own code. Name it: --factory {architecture.import_path}")
    if isinstance(row.reference, str):
        reference = parse_reference(row.reference)
        if family.has_lazy_weights:
            return LoadedNetwork(name, architecture, weights, reference=reference)
        weights = read_weights(reference, architecture)
    if weights.shape != (architecture.size,):
        raise InputError(f"{name} has {weights.size} weights; its architecture has {architecture.size}.")
    return LoadedNetwork(name, architecture, weights)
