"""Architecture settings that name a hyperparameter, as in `activation: hparams.activation`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

PREFIX = "hparams."


def named_in(setting: Any) -> Iterator[str]:
    """Yield the hyperparameters that a setting names, at any depth."""
    if isinstance(setting, str) and setting.startswith(PREFIX):
        yield setting.removeprefix(PREFIX)
    elif isinstance(setting, Mapping | list | tuple):
        for part in setting.values() if isinstance(setting, Mapping) else setting:
            yield from named_in(part)


def settings_from(rules: Mapping[str, Any], hparams: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of each setting whose hyperparameters the run has."""
    settings = {}
    for key, rule in rules.items():
        with suppress(KeyError):
            settings[key] = _filled(rule, hparams)
    return settings


def _filled(rule: Any, hparams: Mapping[str, Any]) -> Any:
    if isinstance(rule, Mapping):
        return {key: _filled(part, hparams) for key, part in rule.items()}
    if isinstance(rule, list | tuple):
        return [_filled(part, hparams) for part in rule]
    return hparams[rule.removeprefix(PREFIX)] if any(named_in(rule)) else rule
