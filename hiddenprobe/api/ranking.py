"""`hiddenprobe.rank`: which networks are best, from a few inputs, labels or scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from hiddenprobe.api.arguments import architecture_config
from hiddenprobe.api.networks import Networks, check_several, sources_of, warn
from hiddenprobe.core.devices import cpu_by_default, usable_device
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.probes.labels import ProbeTask, checked_task, given_labels
from hiddenprobe.ranking.evidence import Evidence
from hiddenprobe.ranking.result import Ranking
from hiddenprobe.ranking.running import run_networks
from hiddenprobe.ranking.scores import scores_by_row


@cpu_by_default()
def rank(
    networks: Networks,
    architecture: Mapping[str, Any],
    *,
    probes: Any = None,
    probe_labels: Any = None,
    scores: Any = None,
    lower_is_better: bool = False,
    device: torch.device | str = "cpu",
    task: ProbeTask | None = None,
) -> Ranking:
    """Run each network once, and order them by all that is known.

    Args:
        networks: A folder, or any iterable of modules, state dicts and paths, all for one task.
        architecture: How to run them, as for `fit`.
        probes: Real inputs: an array, texts, or the path of either or of a folder of images. Without any,
            only `scores` can tell which networks are good.
        probe_labels: The class number or the true values of each input, or a file of them.
        scores: Known results in any one metric: a dict by index or file, or a list with None where unknown.
        lower_is_better: Whether those are a loss or an error.
        device: Where the networks run.
        task: "classification" or "regression". By default the labels tell. Without them, a single output
            that is no probability is taken as a value, and several as class scores.

    Returns:
        The order, with an estimate and a 90% interval for each network.

    Raises:
        InputError: Naming the argument or the network that is wrong.
    """
    check_several(networks, "rank takes a list of networks: modules, state dicts or paths. Or a folder.")
    if not isinstance(lower_is_better, bool | np.bool_):
        raise InputError(f"lower_is_better: expected True or False, not {lower_is_better!r:.60}.")
    config, log, task = architecture_config(architecture), ReadingLog(strict=True), checked_task(task)
    labels = None if probe_labels is None else given_labels(probe_labels, probes)
    ran = run_networks(
        sources_of(networks, config, log), config, probes, usable_device(device), log, labels, task
    )
    evidence = Evidence(ran.networks, ran.bank, ran.has_real_inputs, labels, task)
    ranking = Ranking(
        evidence, {} if scores is None else scores_by_row(scores, evidence.names), lower_is_better
    )
    warn(log.warnings() + ran.warnings + ranking.warnings)
    return ranking
