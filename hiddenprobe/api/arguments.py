"""The arguments `architecture`, `method` and `probes` of the public functions."""

from collections.abc import Mapping
from numbers import Number
from typing import Any, cast

from torch import nn

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.probing.generators import settings_to_start_from
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import CACHED, MethodSpec, resolve_method
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.probes.banks import make_bank
from hiddenprobe.zoo.info import ZooInfo


def architecture_config(architecture: Any) -> ArchitectureConfig:
    if not isinstance(architecture, Mapping):
        raise InputError(
            f"architecture: expected a dict such as {{'family': 'mlp', 'activation': 'relu'}}, "
            f"not {architecture!r:.60}."
        )
    fields = dict(architecture)
    if fields.get("factory") is not None:
        fields["factory"] = module_tracing.name_of(fields["factory"])
    return parse_config(fields, "architecture")


def method_name(method: Any) -> str:
    if isinstance(method, type) and issubclass(method, nn.Module):
        return user_code.register(method)
    if not isinstance(method, str):
        raise InputError(
            f"method: expected a name such as 'statnn' or 'module:Class', or a subclass of nn.Module, "
            f"not {method!r:.60}."
        )
    return method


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
