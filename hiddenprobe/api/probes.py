"""The argument `probes` of `fit`, which is a count or the probes themselves."""

from collections.abc import Mapping
from numbers import Number
from typing import Any, cast

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.probing.generators import settings_to_start_from
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import CACHED, MethodSpec, resolve_method
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.family import Bank
from hiddenprobe.probes.banks import make_bank
from hiddenprobe.zoo.info import ZooInfo


def method_and_bank(
    name: str, settings: Mapping[str, Any], probes: Any, zoo: ZooInfo, networks: NetworkBatch
) -> tuple[MethodSpec, Bank | None, list[str]]:
    """Return the method, a cached one's bank or the probes that a joint one starts from, and any warnings."""
    is_count = isinstance(probes, Number) or (isinstance(probes, str) and probes.isdigit())
    count = {"probes": probes} if is_count else {}
    # A cached method refuses the key, since an experiment gives it its bank in another section.
    own, shared = ({}, count) if name.endswith(CACHED) else (count, {})
    method = resolve_method(name, {**settings, **own}, shared, zoo=zoo.traits)
    if not method.cached_capture and (probes is None or is_count):
        return method, None, []
    probes = cast(ProbingSettings, method.settings).probes if is_count else probes  # as it was validated
    bank, warnings = make_bank(probes, zoo.architecture, zoo.config.input_range)
    if method.cached_capture:
        return method, bank, warnings
    if not method.learns_probes:
        raise InputError(f"probes: '{name}' takes none of your own.")
    bank = zoo.family.as_learnable(networks, bank)
    start = settings_to_start_from(bank, zoo.architecture)
    if fixed := sorted(start.keys() & settings.keys()):
        raise InputError(f"{fixed[0]}: it follows from the probes that you gave, so leave it out.")
    return method.changed(start), bank, warnings
