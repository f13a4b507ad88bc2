"""The argument `probes` of `fit`, which is a count or the probes themselves."""

import warnings
from collections.abc import Mapping
from numbers import Number
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.probing.generators import settings_to_start_from
from hiddenprobe.methods.spec import CACHED, MethodSpec, resolve_method
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.family import Bank
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.probes.given import RANDOM_TOKENS, argument_bank
from hiddenprobe.zoo.info import ZooInfo


def method_and_bank(
    name: str, settings: Mapping[str, Any], probes: Any, zoo: ZooInfo, networks: NetworkBatch, seed: int
) -> tuple[MethodSpec, Bank | None]:
    """Return the method, and a cached one's bank or the probes that a joint one starts from."""
    if probes is None or isinstance(probes, Number) or (isinstance(probes, str) and probes.isdigit()):
        count = {} if probes is None else {"probes": probes}
        # A cached method refuses the key, since an experiment gives it its bank in another section.
        own, shared = ({}, count) if name.endswith(CACHED) else (count, {})
        method = resolve_method(name, {**settings, **own}, shared, zoo=zoo.traits)
        if not method.cached_capture:
            return method, None
        bank = random_bank(
            zoo.architecture, getattr(method.settings, "probes", 0), seed, zoo.config.input_range, smooth=True
        )
        if "token_ids" in bank:
            warnings.warn(RANDOM_TOKENS, stacklevel=3)
        return method, bank
    method, bank = resolve_method(name, settings, zoo=zoo.traits), argument_bank(zoo.architecture, probes)
    if method.cached_capture:
        return method, bank
    if not method.learns_probes:
        raise InputError(f"probes: '{name}' takes none of your own.")
    bank = zoo.family.as_learnable(networks, bank)
    start = settings_to_start_from(bank, zoo.architecture)
    if fixed := sorted(start.keys() & settings.keys()):
        raise InputError(f"{fixed[0]}: it follows from the probes that you gave, so leave it out.")
    return method.changed(start), bank
