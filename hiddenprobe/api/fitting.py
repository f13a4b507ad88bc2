"""`hiddenprobe.fit`: a whole fit in this process."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from hiddenprobe.api.arguments import architecture_config, method_and_bank, method_name
from hiddenprobe.api.labels import target_name, zoo_labels
from hiddenprobe.api.networks import Networks, check_several, sources_of, warn
from hiddenprobe.api.predicting import TrainedPredictor
from hiddenprobe.api.progress import progress_bar
from hiddenprobe.core.devices import cpu_by_default, forked_generators, usable_device
from hiddenprobe.core.errors import InputError, as_public_errors
from hiddenprobe.core.storage import Location
from hiddenprobe.io.batches import batch_of
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.find import runs_of
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import read_networks
from hiddenprobe.kernels.batch_sizes import BatchSizer
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import CACHED, check_installed
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.networks.resident import ResidentNetworks
from hiddenprobe.predictor.ensemble import Ensemble
from hiddenprobe.predictor.inference import EVAL_BATCH
from hiddenprobe.probes.labels import given_labels
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.fitting import fit_predictor
from hiddenprobe.zoo.checks import check_and_split, check_labels
from hiddenprobe.zoo.inventory import Inventory
from hiddenprobe.zoo.labels import describe_zoo, labelled_networks, labels_table
from hiddenprobe.zoo.table import SplitSizes, rows_in_split
from hiddenprobe.zoo.tracer import Tracer, routes_on

SPLIT_FRACTIONS = {"train": 0.85, "val": 0.15}


@cpu_by_default()
def fit(
    networks: Networks,
    labels: Sequence[Any] | np.ndarray,
    architecture: Mapping[str, Any],
    *,
    task: str | None = None,
    method: str | type[nn.Module] = "hiddenprobe",
    cached: bool = False,
    probes: Any = None,
    probe_labels: Any = None,
    split: Sequence[str] | None = None,
    groups: Sequence[object] | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    fast_path: bool = True,
    progress: bool | None = None,
    **settings: Any,
) -> TrainedPredictor:
    """Train a method on a zoo that fits in memory.

    Args:
        networks: Any iterable of modules, state dicts and paths. A folder stands for the checkpoints in it,
            in the order of their names. The order of the networks does not change the result.
        labels: (n,) for one target, or (n, k) for several, of which some may be None or NaN. A network
            without any label is left out, with a warning.
        architecture: How to run the networks, with the keys of an experiment's `zoo.architecture`. Its
            `factory` may be the function itself.
        task: "regression", "classification" or "multilabel". Numbers default to the first. Text and booleans
            default to the second, or for several targets to the third.
        method: A method's name, or your own as a class or as "package.module:Class".
        cached: Whether to train on fixed probes, as the suffix "-cached" of a name says.
        probes: Their number, or the probes themselves: an array, texts, or the path of either or of a folder
            of images. They are a cached method's bank, and where a joint method's start.
        probe_labels: The class number or the true values of each of your probes. The default method then
            keeps them fixed, and reads each network's scores on them too.
        split: "train", "val" or "test" for each network. By default 15% of the groups are "val", or on a
            small zoo the default method trains on all, and validates by leaving out each group in turn.
        groups: For each network, a value that it shares with those that must lie in the same split. By
            default near copies, such as the checkpoints of one run, are found from their weights.
        seed: The seed of the split, the initial weights and the batches.
        device: Where to train.
        fast_path: Whether steps on CUDA may use the Triton kernels, CUDA graphs and TF32.
        progress: Whether to show a progress bar. By default a terminal or a notebook gets one.
        **settings: The method's keys, as in an experiment file.

    Returns:
        The predictor that validated best, calibrated on its validation errors.

    Raises:
        InputError: Naming the argument or the network that is wrong.
        RunError: If training diverges or runs out of memory.
    """
    check_several(networks, "fit takes a list of networks: modules, state dicts or paths. Or a folder.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise InputError(f"seed: expected a whole number from 0 up, not {seed!r:.60}.")
    for flag, value in (("fast_path", fast_path), ("cached", cached), ("progress", progress or False)):
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{flag}: expected True or False, not {value!r:.60}.")
    answers = None if probe_labels is None else given_labels(probe_labels, probes)
    is_cached = cached or (answers is not None and method == "hiddenprobe")
    method = method_name(method).removesuffix(CACHED) + CACHED if is_cached else method_name(method)
    seed, device, config = int(seed), usable_device(device), architecture_config(architecture)

    given = _GivenNetworks(networks, config)
    if groups is None and split is None and any(runs := runs_of(given.locations)):
        groups = runs
    rows = zoo_labels(given.inventory, given.names, labels, task, groups, split)
    if len({row.group for row in rows.rows}) < 2:
        raise InputError("fit needs at least two labelled networks, in at least two groups.")
    rows, zoo_warnings = check_and_split(given.inventory, rows, SPLIT_FRACTIONS, seed, noun=given.noun)
    warn(given.log.warnings() + zoo_warnings + check_labels(rows))

    zoo = describe_zoo(labelled_networks(given.inventory, rows), rows.task)
    table = labels_table(given.inventory, rows)
    first = batch_of([given.loaded[table["model_id"][0].as_py()]])
    spec, bank, bank_warnings = method_and_bank(method, settings, probes, zoo, first)
    if answers is not None:
        if not spec.takes_probe_labels:
            raise InputError(f"probe_labels: only the default method reads them, and not '{method}'.")
        spec = spec.with_probe_labels(answers.tolist())
    check_installed(spec)
    warn(bank_warnings)
    tracer = None
    if bank and spec.cached_capture and zoo.family.has_lazy_weights:  # they are too slow to run in every step
        tracer = Tracer(routes_on(bank, device), spec.cached_capture, BatchSizer(device, EVAL_BATCH))

    with (
        as_public_errors(spec.import_path),
        forked_generators(device),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        if isinstance(spec.settings, ProbingSettings):
            warn(zoo.family.rehearse(first, config, spec.settings.capture(), spec.learns_probes))
        with progress_bar(spec.name[-24:], zoo.task.metric, progress) as observe:
            result = fit_predictor(
                spec,
                zoo,
                partial(_load_split, given.loaded, table, device, tracer),
                SplitSizes.of(table, is_drawn=split is None),
                bank=bank,
                seed=seed,
                device=device,
                scored=["test"],
                observe=observe,
                fast=fast_path and device.type == "cuda",
                target=target_name(labels),
            )
    warn(filter(None, [result.history.probe_warning]))
    return TrainedPredictor(Ensemble([result.predictor]))


class _GivenNetworks:
    """The caller's networks, each read as it comes: a generator may give one module again with other weights.

    Attributes:
        names: Of each network that the labels have an entry for, usable or not, in their order.
        loaded: The usable ones, by name.
        noun: What warnings call them.
    """

    def __init__(self, networks: Networks, config: ArchitectureConfig) -> None:
        self.log, self.inventory, self.noun = ReadingLog(), Inventory(), "files"
        self.names: list[str] = []
        self.loaded: dict[str, LoadedNetwork] = {}
        self.locations: list[object] = []  # of each of the names
        seen = set()
        for source in sources_of(networks, config, self.log):
            if not isinstance(source.location, Path | Location):
                self.noun = "networks"
            for result in read_networks([source], config):
                if result.name in seen:  # a path that was given twice
                    result = result._replace(name=f"{result.name} (network {len(self.names)})")
                seen.add(result.name)
                self.inventory.add(result)
                if isinstance(result, LoadedNetwork):
                    self.loaded[result.name] = result
                if isinstance(result, LoadedNetwork) or not result.skip_reason:
                    self.names.append(result.name)
                    self.locations.append(source.location)
        if self.noun == "files":  # warnings then name them as those of a run do
            self.inventory.networks.sort(key=lambda facts: facts.name)
            self.inventory.unusable.sort(key=lambda entry: entry.name)


def _load_split(
    loaded: Mapping[str, LoadedNetwork],
    table: pa.Table,
    device: torch.device,
    tracer: Tracer | None,
    split: str,
) -> SplitDataset:
    rows = rows_in_split(table, split)
    networks = [loaded[name] for name in rows["model_id"].to_pylist()]
    batch = batch_of(networks or [next(iter(loaded.values()))]).to(device)  # no batch can be made of nothing
    by_reference = isinstance(batch, ReferenceBatch)
    resident = ResidentNetworks(batch) if networks and not by_reference else None
    dataset = SplitDataset(rows, batch.take, take_resident=resident, by_reference=by_reference)
    return dataset.traced_once(tracer) if tracer else dataset
