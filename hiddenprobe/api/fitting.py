"""`hiddenprobe.fit`: a whole fit in this process."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.api.architecture import architecture_config
from hiddenprobe.api.labels import read_groups, read_labels
from hiddenprobe.api.predicting import TrainedPredictor
from hiddenprobe.api.probes import method_and_bank
from hiddenprobe.core.devices import usable_device
from hiddenprobe.core.errors import InputError, as_public_errors, remark
from hiddenprobe.io.loading import grouped_remarks
from hiddenprobe.io.networks import LoadedNetwork, Network, batch_of, check_several, name_of, read
from hiddenprobe.methods.probing.model import ProbingModel
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import check_installed
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.networks.registry import changed_config
from hiddenprobe.networks.resident import ResidentNetworks
from hiddenprobe.training import trainer
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.zoo.folder.review import label_warnings
from hiddenprobe.zoo.folder.splits import split_groups
from hiddenprobe.zoo.info import ZooInfo, check_same_interface, signature
from hiddenprobe.zoo.oversized import OVERSIZED, oversized

SPLIT_FRACTIONS = {"train": 0.85, "val": 0.15}


def fit(
    networks: Iterable[Network],
    labels: Sequence[float | str | bool | None] | np.ndarray,
    architecture: Mapping[str, Any],
    *,
    method: str = "hiddenprobe",
    probes: Any = None,
    groups: Sequence[object] | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    fast_path: bool = True,
    **settings: Any,
) -> TrainedPredictor:
    """Train a method on a zoo that fits in memory.

    Args:
        networks: Modules, state dicts or checkpoints' paths, from any iterable.
        labels: One for each network. Numbers give regression, and text or booleans give classes. A network
            whose label is missing is left out, with a warning.
        architecture: How to run the networks, with the keys of an experiment's `zoo.architecture`. Its
            `factory` may be the function itself.
        method: A method's name, or the "package.module:Class" of your own.
        probes: Their number, or the probes themselves: an array, texts, or the path of either or of a folder
            of images. They are a cached method's bank, and where a joint method's start.
        groups: For each network, a value that it shares with those that must lie in the same split.
        seed: The seed of the split, the initial weights and the batches.
        device: Where to train.
        fast_path: Whether steps on CUDA may use the Triton kernels, CUDA graphs and TF32.
        **settings: The method's keys, as in an experiment file.

    Returns:
        The predictor at the epoch that scored best on 15% of the groups, which are not trained on.

    Raises:
        InputError: Naming the argument or the network that is wrong.
        RunError: If training diverges or runs out of memory.
    """
    check_several(networks, "fit takes a list of networks: modules, state dicts or checkpoints' paths.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise InputError(f"seed: expected a whole number from 0 up, not {seed!r:.60}.")
    if not isinstance(fast_path, bool | np.bool_):
        raise InputError(f"fast_path: expected True or False, not {fast_path!r:.60}.")
    if not isinstance(method, str):
        raise InputError(f"method: expected a name such as 'statnn' or 'module:Class', not {method!r:.60}.")
    seed, device, config = int(seed), usable_device(device), architecture_config(architecture)

    names, loaded, refused = _read_networks(networks, config)
    task, label_of = read_labels(labels, names)
    all_groups = read_groups(groups, names)
    if unlabelled := [name for index, name in enumerate(names) if index not in label_of]:
        warnings.warn(remark("left out, for want of a label", unlabelled), stacklevel=2)
    if unreadable := label_of.keys() & refused.keys():
        raise refused[min(unreadable)]
    zoo_networks, targets = [loaded[index] for index in label_of], list(label_of.values())
    zoo_groups, zoo_names = [all_groups[index] for index in label_of], [names[index] for index in label_of]
    if len(set(zoo_groups)) < 2:
        raise InputError("fit needs at least two labelled networks, in at least two groups.")

    for warning in grouped_remarks((network.name, network.remarks) for network in zoo_networks):
        warnings.warn(warning, stacklevel=2)
    check_same_interface([(network.name, signature(network.architecture)) for network in zoo_networks])
    configs = [changed_config(config, network.stated, network.name) for network in zoo_networks]
    zoo = ZooInfo.of({network.architecture for network in zoo_networks}, task, configs)
    spec, bank = method_and_bank(method, settings, probes, zoo, batch_of(zoo_networks[:1]), seed)
    check_installed(spec)
    split_of = split_groups(zoo_groups, targets, task.categorical, SPLIT_FRACTIONS, seed)
    splits = [split_of[group] for group in zoo_groups]
    remarks = label_warnings(targets, splits, task)
    if oversized_names := oversized(
        zoo_names, [np.abs(network.weights).max(initial=0) for network in zoo_networks]
    ):
        remarks.append(remark(OVERSIZED, oversized_names))

    with (
        as_public_errors(spec.import_path),
        torch.random.fork_rng([]),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        if isinstance(spec.settings, ProbingSettings):
            remarks += zoo.family.rehearse(
                batch_of(zoo_networks[:1]), config, spec.settings.capture(), spec.learns_probes
            )
        for doubt in remarks:
            warnings.warn(doubt, stacklevel=2)
        all_networks = batch_of(zoo_networks).to(device)
        table = pa.table({"model_id": zoo_names, "label": targets})

        def examples(split: str) -> SplitDataset:
            rows = np.flatnonzero(np.array(splits) == split)
            batch = all_networks.take(rows)
            if isinstance(batch, ReferenceBatch):
                return SplitDataset(table.take(rows), batch.take, by_reference=True)
            return SplitDataset(table.take(rows), batch.take, take_resident=ResidentNetworks(batch))

        predictor = trainer.new_predictor(spec, zoo, bank if spec.cached_capture else None, seed)
        if bank and not spec.cached_capture:
            cast(ProbingModel, predictor.model).probes.start_from(bank)
        predictor, train, val = predictor.to(device), examples("train"), examples("val")
        if spec.cached_capture and train.by_reference:
            train, val = (split.traced_once(predictor.model) for split in (train, val))
        history = trainer.fit(predictor, train, val, seed, fast=fast_path and device.type == "cuda")
        if history.probe_warning:
            warnings.warn(history.probe_warning, stacklevel=2)
        trainer.fit_range_detector(predictor, train)
    return TrainedPredictor(predictor)


def _read_networks(
    networks: Iterable[Network], config: ArchitectureConfig
) -> tuple[list[str], dict[int, LoadedNetwork], dict[int, InputError]]:
    """Return the names, the networks by index, and why others are unusable, which matters if labelled.

    Each is read as it comes, since a generator may give one module again and again with other weights.
    """
    names, loaded, refused = [], {}, {}
    for index, network in enumerate(networks):
        names.append(name_of(network, index))
        try:
            loaded[index] = read(network, names[index], config)
        except InputError as error:
            refused[index] = error
    return names, loaded, refused
