"""`hiddenprobe.compare`: similarity, outliers and lineage, with nothing to train."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from hiddenprobe.api.arguments import architecture_config
from hiddenprobe.api.networks import Networks, check_several, sources_of, warn
from hiddenprobe.api.progress import counting_bar
from hiddenprobe.comparison.comparing import compare_networks
from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.comparison.result import Comparison
from hiddenprobe.core.devices import cpu_by_default, usable_device
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.find import distinct, find_any_networks
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source


@cpu_by_default()
def compare(
    networks: Networks,
    architecture: Mapping[str, Any] | None = None,
    *,
    probes: Any = None,
    parents: Networks | None = None,
    device: torch.device | str = "cpu",
) -> Comparison:
    """Find what is alike among networks, what is odd, and how they are related.

    Args:
        networks: A folder, or any iterable of modules, state dicts and paths. They may differ in width,
            depth and outputs. One whose weights or responses are not finite gets the highest outlier score.
        architecture: How to run them, as for `fit`. Without it, or for a network that cannot run, only
            weights are compared.
        probes: Their number, or the probes themselves, as for `fit`. The default is 128 random ones.
        parents: Candidates for the networks that these came from. A folder of `networks` omits them.
        device: Where the networks run.

    Returns:
        The findings, with a row for each of `networks`.

    Raises:
        InputError: Naming the argument or the network that is wrong.
    """
    parents = () if parents is None else parents
    check_several(networks, "compare takes a list of networks: modules, state dicts or paths. Or a folder.")
    check_several(parents, "parents must be a list of networks, even if there is only one, or a folder.")
    if architecture is None and probes is not None:
        raise InputError(
            "probes need an architecture to run on. Give one, or leave them out to compare weights."
        )
    config = architecture_config({"family": "mlp"} if architecture is None else architecture)
    log = ReadingLog(strict=True)
    prober = ResponseProber(config, 0 if architecture is None else probes, usable_device(device))
    parents_read: list[Source] = []  # all of them, by the time that the first of the networks is read

    def parent_sources() -> Iterator[Source]:
        for source in sources_of(parents, config, log, "parent", find_any_networks):
            parents_read.append(source)
            yield source

    sources = sources_of(networks, config, log, "network", find_any_networks)
    sources = (source for source in sources if not source.in_folder or distinct([source], parents_read))
    with counting_bar() as progress:
        compared = compare_networks(sources, parent_sources(), prober, log, progress)
    warn(log.warnings() + compared.warnings)
    return compared.comparison
