"""`hiddenprobe.compare`: similarity, outliers and lineage, with nothing to train."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from hiddenprobe.api.arguments import architecture_config
from hiddenprobe.api.networks import Networks, check_several, sources_of, warn
from hiddenprobe.comparison.comparing import compare_networks
from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.comparison.result import Comparison
from hiddenprobe.core.devices import cpu_by_default, usable_device
from hiddenprobe.io.find import distinct
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source


@cpu_by_default()
def compare(
    networks: Networks,
    architecture: Mapping[str, Any],
    *,
    probes: Any = None,
    parents: Networks | None = None,
    device: torch.device | str = "cpu",
) -> Comparison:
    """Run networks on the same probes, and find what is alike, what is odd, and what came from what.

    Args:
        networks: A folder, or any iterable of modules, state dicts and paths. They may differ in width,
            depth and outputs. One whose weights or responses are not finite gets the highest outlier score.
        architecture: How to run them, as for `fit`.
        probes: Their number, or the probes themselves, as for `fit`. The default is 128 random ones.
        parents: The networks that these may have come from. They are left out of a folder of `networks`.
        device: Where the networks run.

    Returns:
        The findings, with a row for each of `networks`.

    Raises:
        InputError: Naming the argument or the network that is wrong.
    """
    parents = () if parents is None else parents
    check_several(networks, "compare takes a list of networks: modules, state dicts or paths. Or a folder.")
    check_several(parents, "parents must be a list of networks, even if there is only one, or a folder.")
    config, log = architecture_config(architecture), ReadingLog(strict=True)
    prober = ResponseProber(config, probes, usable_device(device))
    parents_read: list[Source] = []  # all of them, by the time that the first of the networks is read

    def parent_sources() -> Iterator[Source]:
        for source in sources_of(parents, config, log, "parent"):
            parents_read.append(source)
            yield source

    sources = sources_of(networks, config, log)
    sources = (source for source in sources if not source.in_folder or distinct([source], parents_read))
    compared = compare_networks(sources, parent_sources(), prober, log)
    warn(log.warnings() + compared.warnings)
    return compared.comparison
