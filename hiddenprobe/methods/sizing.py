"""Grow a method to a parameter budget."""

from bisect import bisect_right

import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.settings import Matched, SizedSettings
from hiddenprobe.methods.spec import MethodSpec, resolve_method
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.zoo.info import ZooInfo


def sized(method: MethodSpec, zoo: ZooInfo, bank: Bank | None) -> MethodSpec:
    """Return `method` with its `match`, if it has one, turned into the largest size within that budget."""
    settings = method.settings
    if not isinstance(settings, SizedSettings) or settings.match is None:
        return method
    key, increment = settings.grows

    def grown(increments: int) -> MethodSpec:
        return MethodSpec(
            method.name, settings.model_copy(update={key: increments * increment, "match": None})
        )

    def size_at(increments: int) -> int:
        return _parameter_count(grown(increments), zoo, bank)

    budget, limit = _budget(settings.match, zoo, bank), 1
    while size_at(limit) <= budget:
        limit *= 2
    increments = bisect_right(range(1, limit), budget, key=size_at)
    if not increments:
        raise InputError(
            f"methods.{method.name}.match: even its smallest size has over {budget:,} parameters."
        )
    return grown(increments)


def _budget(match: int | str | Matched, zoo: ZooInfo, bank: Bank | None) -> int:
    if isinstance(match, int):
        return match
    matched = (
        resolve_method(match, {}) if isinstance(match, str) else resolve_method(match.method, match.settings)
    )
    return _parameter_count(matched, zoo, bank if matched.cached_capture else None)


def _parameter_count(method: MethodSpec, zoo: ZooInfo, bank: Bank | None) -> int:
    with torch.random.fork_rng([]):
        return build_model(method, zoo, bank).parameter_count()
