"""The argument `architecture` of the public functions."""

from collections.abc import Mapping
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.registry import parse_config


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
