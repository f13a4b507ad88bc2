"""A first look at a folder: how its checkpoints can be read, and what could be predicted of them."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.find import find_networks, guess_config
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import Rejected, read_networks
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.architecture import Activation
from hiddenprobe.networks.config import ArchitectureConfig, as_list
from hiddenprobe.networks.hparams import PREFIX
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.zoo.near_copies import MIN_GROUPS

OPENING_SECONDS, MIN_OPENED = 5, 4
TRIED = 8  # checkpoints, to choose the family
# What stands in for a setting that nothing states, so that the weights can be read at all.
STAND_INS: dict[str, list[dict[str, Any]]] = {
    "mlp": [{"activation": "relu"}],
    "cnn": [
        {"activation": "relu", "stride": 1, "padding": "same", "input_shape": [channels, 32, 32]}
        for channels in (3, 1)
    ],
}
# The metrics that most often measure a network's quality, the likeliest first.
TARGETS = (r"(val|eval|test).*acc", r"acc", r"^score$", r"(val|eval|test).*(f1|auc|loss)", r"loss")
NO_QUALITY = re.compile(r"epoch|iteration|time|per_second|learning_rate|^lr\b|grad_norm")


class FirstLook(NamedTuple):
    architecture: dict[str, Any]  # settings to start from
    assumed: list[str]  # the keys of those that are only stand-ins
    opened: list[LoadedNetwork | Rejected]  # as many as there was time for, without their weights
    total: int  # the checkpoints of that family


def survey(
    paths: Sequence[str], checkpoints: Sequence[Source], settings: Mapping[str, Any], log: ReadingLog
) -> FirstLook:
    """Choose settings under which most of the checkpoints can be read, and open them for a few seconds."""
    guessed = guess_config(paths, settings).family
    best, most = ({"family": guessed, **settings}, list[str]()), 0
    for candidate in _candidates(guessed, checkpoints, settings):
        try:
            config = parse_config(candidate[0])
        except InputError:  # such as a frequency, for a CNN
            continue
        tried = _spread(find_networks(paths, config, ReadingLog()))[:TRIED]
        results = list(read_networks(tried, config))
        if (count := sum(isinstance(result, LoadedNetwork) for result in results)) > most:
            best, most = candidate, count
        if 2 * most > len(tried):
            break
    config = parse_config(best[0], "--set")
    sources = find_networks(paths, config, log)
    return FirstLook(*best, _open_for_a_while(sources, config), len(sources))


def _candidates(
    guessed: str, checkpoints: Sequence[Source], settings: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Yield settings to try, each with its keys that are only stand-ins."""
    families = list(STAND_INS) if guessed == "mlp" and "family" not in settings else [guessed]
    for family in (family for family in families if family in STAND_INS):
        stated = {"family": family, **_stated_by_logs(checkpoints, family), **settings}
        yield stated, []  # an ONNX or a Keras file may state the rest
        for stand_ins in STAND_INS[family]:
            if assumed := [key for key in stand_ins if key not in stated]:
                yield stated | {key: stand_ins[key] for key in assumed}, assumed


def _stated_by_logs(checkpoints: Sequence[Source], family: str) -> dict[str, str]:
    """Return the settings that a hyperparameter seems to give."""
    hparams = [source.logged.hparams for source in checkpoints if source.logged and source.logged.hparams]
    common = [
        name
        for name, count in Counter(name for each in hparams for name in each).items()
        if 2 * count > len(hparams)
    ]
    activations = [
        name
        for name in common
        if re.search("act|nonlin", name, re.IGNORECASE)
        and not re.search("out|final|last", name, re.IGNORECASE)
        and any(
            as_list(each.get(name))[:1] in ([known] for known in get_args(Activation)) for each in hparams
        )
    ]
    stated = {"activation": PREFIX + activations[0]} if len(activations) == 1 else {}
    return stated | {
        key: PREFIX + key for key in ("input_shape", "stride", "padding") if key in common and family == "cnn"
    }


def _spread(sources: list[Source]) -> list[Source]:
    return [sources[row] for row in np.random.default_rng(0).permutation(len(sources))]


def _open_for_a_while(sources: list[Source], config: ArchitectureConfig) -> list[LoadedNetwork | Rejected]:
    opened, deadline = list[LoadedNetwork | Rejected](), np.inf
    for result in read_networks(_spread(sources), config):
        opened.append(result if isinstance(result, Rejected) else result._replace(weights=np.empty(0)))
        deadline = min(deadline, time.monotonic() + OPENING_SECONDS)  # the first may import a library
        if len(opened) >= MIN_OPENED and time.monotonic() > deadline:
            break
    return sorted(opened, key=lambda result: result.name)


def likely_target(checkpoints: Sequence[Source]) -> str | None:
    """Return the metric that a user would most likely predict, among those that enough runs have."""
    runs_with, values_of = dict[str, set[str]](), dict[str, set[float]]()
    for source in checkpoints:
        for name, value in source.logged.metrics.items() if source.logged else ():
            runs_with.setdefault(name, set()).add(source.group or source.name)
            values_of.setdefault(name, set()).add(value)
    usable = [
        name
        for name in runs_with
        if len(runs_with[name]) >= MIN_GROUPS and len(values_of[name]) > 1 and not NO_QUALITY.search(name)
    ]
    usable.sort(key=lambda name: (-len(runs_with[name]), name))
    likely = (
        name for pattern in (*TARGETS, "") for name in usable if re.search(pattern, name, re.IGNORECASE)
    )
    return next(likely, None)
