"""`hiddenprobe.compare`: similarity, outliers and lineage, with nothing to train."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from hiddenprobe.api.architecture import architecture_config
from hiddenprobe.comparison.responses import Prober, Responses
from hiddenprobe.comparison.result import RAW_TRACES, Comparison, MixedBases, collect
from hiddenprobe.core.devices import usable_device
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.checkpoint import grouped_remarks
from hiddenprobe.io.networks import LoadedNetwork, Network, check_several, name_of
from hiddenprobe.networks.registry import get_family


def compare(
    networks: Iterable[Network],
    architecture: Mapping[str, Any],
    *,
    probes: Any = None,
    parents: Iterable[Network] | None = None,
    device: torch.device | str = "cpu",
) -> Comparison:
    """Run networks on the same probes, and find what is alike, what is odd, and what came from what.

    Args:
        networks: Modules, state dicts or checkpoints' paths, from any iterable. They may differ in width,
            depth and outputs. One whose weights or responses are not finite gets the highest outlier score.
        architecture: How to run them, as for `fit`.
        probes: Their number, or the probes themselves, as for `fit`. The default is 128 random ones.
        parents: The networks that these may have come from.
        device: Where the networks run.

    Returns:
        The findings, with a row for each of `networks`.

    Raises:
        InputError: Naming the argument or the network that is wrong.
    """
    parents = () if parents is None else parents
    check_several(networks, "compare takes a list of networks: modules, state dicts or checkpoints' paths.")
    check_several(parents, "parents must be a list of networks, even if there is only one.")
    prober = Prober(architecture_config(architecture), probes, usable_device(device))
    if get_family(prober.config.family).reads_folders:  # their paths may be needed twice
        networks, parents = list(networks), list(parents)
    remarks = {}

    def responses(sources: Iterable[Network], noun: str) -> Iterator[Responses]:
        def read() -> Iterator[LoadedNetwork | Responses]:
            for index, source in enumerate(sources):
                network = prober.read(source, name_of(source, index, noun))
                remarks[network.name] = network.remarks if isinstance(network, LoadedNetwork) else ()
                yield network

        return prober.respond(read())

    try:
        signatures = collect(responses(networks, "network"), responses(parents, "parent"))
    except MixedBases:
        prober.config = prober.config.model_copy(update={"subtract_base": False})
        prober.warnings.append(RAW_TRACES)
        signatures = collect(responses(networks, "network"), responses(parents, "parent"))
    if not signatures[0] or sum(map(len, signatures)) < 2:
        raise InputError("compare needs at least two networks, or one and a parent.")
    for warning in (*prober.warnings, *grouped_remarks(remarks.items())):
        warnings.warn(warning, stacklevel=2)
    return Comparison(*signatures)
