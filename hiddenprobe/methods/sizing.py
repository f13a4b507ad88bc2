"""Grow a method to a parameter budget."""

from bisect import bisect_right

import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import build_model
from hiddenprobe.methods.settings import Matched, SizedSettings
from hiddenprobe.methods.spec import MethodSpec, resolve_method
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.zoo.info import ZooInfo


def sized(method: MethodSpec, zoo: ZooInfo, bank: Bank | None) -> MethodSpec:
    """`method` with its `match`, if it has one, turned into the largest size within that budget."""
    settings = method.settings
    if not isinstance(settings, SizedSettings) or settings.match is None:
        return method
    key, step = settings.grows

    def count(own: MethodSpec, own_bank: Bank | None) -> int:
        with torch.random.fork_rng([]):
            return sum(tensor.numel() for tensor in build_model(own, zoo, own_bank).parameters())

    def at(steps: int) -> MethodSpec:
        return MethodSpec(method.name, settings.model_copy(update={key: steps * step, "match": None}))

    if isinstance(settings.match, int):
        budget = settings.match
    else:
        match = (
            settings.match
            if isinstance(settings.match, Matched)
            else Matched(method=settings.match, settings={})
        )
        other = resolve_method(match.method, match.settings)
        budget = count(other, bank if other.cached_capture else None)
    limit = 1
    while count(at(limit), bank) <= budget:
        limit *= 2
    steps = bisect_right(range(1, limit), budget, key=lambda each: count(at(each), bank))
    if not steps:
        raise InputError(
            f"methods.{method.name}.match: even its smallest size has over {budget:,} parameters."
        )
    return at(steps)
