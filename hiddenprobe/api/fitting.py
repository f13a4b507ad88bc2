"""`hiddenprobe.fit`: a whole fit in this process."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from hiddenprobe.api.architecture import architecture_config
from hiddenprobe.api.labels import read_groups, read_labels, read_splits
from hiddenprobe.api.methods import method_name
from hiddenprobe.api.predicting import TrainedPredictor
from hiddenprobe.api.probes import method_and_bank
from hiddenprobe.api.progress import progress_bar
from hiddenprobe.core.devices import usable_device
from hiddenprobe.core.errors import InputError, as_public_errors, remark
from hiddenprobe.io.checkpoint import grouped_remarks
from hiddenprobe.io.networks import LoadedNetwork, Network, batch_of, check_several, name_of, read
from hiddenprobe.methods.probing.model import ProbingModel
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.methods.spec import CACHED, check_installed
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.networks.registry import changed_config
from hiddenprobe.networks.resident import ResidentNetworks
from hiddenprobe.predictor.ensemble import Ensemble
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training import evaluation, trainer
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.zoo.folder.review import label_warnings
from hiddenprobe.zoo.folder.splits import check_groups, split_groups
from hiddenprobe.zoo.info import ZooInfo, check_same_interface, signature
from hiddenprobe.zoo.oversized import OVERSIZED, oversized
from hiddenprobe.zoo.table import SPLITS, to_column

SPLIT_FRACTIONS = {"train": 0.85, "val": 0.15}


def fit(
    networks: Iterable[Network],
    labels: Sequence[Any] | np.ndarray,
    architecture: Mapping[str, Any],
    *,
    task: str | None = None,
    method: str | type[nn.Module] = "hiddenprobe",
    cached: bool = False,
    probes: Any = None,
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
        networks: Modules, state dicts or checkpoints' paths, from any iterable.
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
        split: "train", "val" or "test" for each network. By default 15% of the groups are "val".
        groups: For each network, a value that it shares with those that must lie in the same split.
        seed: The seed of the split, the initial weights and the batches.
        device: Where to train.
        fast_path: Whether steps on CUDA may use the Triton kernels, CUDA graphs and TF32.
        progress: Whether to show a progress bar. By default a terminal or a notebook gets one.
        **settings: The method's keys, as in an experiment file.

    Returns:
        The predictor at the epoch that scored best on the validation split, calibrated on that split.

    Raises:
        InputError: Naming the argument or the network that is wrong.
        RunError: If training diverges or runs out of memory.
    """
    check_several(networks, "fit takes a list of networks: modules, state dicts or checkpoints' paths.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise InputError(f"seed: expected a whole number from 0 up, not {seed!r:.60}.")
    for flag, value in (("fast_path", fast_path), ("cached", cached), ("progress", progress or False)):
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{flag}: expected True or False, not {value!r:.60}.")
    method = method_name(method).removesuffix(CACHED) + CACHED if cached else method_name(method)
    seed, device, config = int(seed), usable_device(device), architecture_config(architecture)

    names, loaded, refused = _read_networks(networks, config)
    zoo_task, label_of = read_labels(labels, names, task)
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
    zoo = ZooInfo.of({network.architecture for network in zoo_networks}, zoo_task, configs)
    spec, bank = method_and_bank(method, settings, probes, zoo, batch_of(zoo_networks[:1]), seed)
    check_installed(spec)
    if split is None:
        split_of = split_groups(
            zoo_groups, zoo_task.strata(targets), zoo_task.categorical, SPLIT_FRACTIONS, seed
        )
        splits = [split_of[group] for group in zoo_groups]
    else:
        splits = read_splits(split, names, label_of)
        check_groups(zoo_groups, splits, "split")
    remarks = label_warnings(targets, splits, zoo_task)
    if "val" not in splits:
        remarks.append("The val split is empty, so the fit keeps its last epoch and is not calibrated.")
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
        rows = pa.table({"model_id": zoo_names, "group": zoo_groups, "label": to_column(np.array(targets))})
        datasets = _datasets(batch_of(zoo_networks).to(device), rows, splits)
        predictor = trainer.new_predictor(spec, zoo, bank if spec.cached_capture else None, seed)
        if bank and not spec.cached_capture:
            cast(ProbingModel, predictor.model).probes.start_from(bank)
        _train(predictor.to(device), datasets, seed, fast_path and device.type == "cuda", progress)
    return TrainedPredictor(Ensemble([predictor]))


def _datasets(networks: NetworkBatch, rows: pa.Table, splits: Sequence[str]) -> list[SplitDataset]:
    """Return the train, validation and test splits."""
    datasets = []
    for split in SPLITS:
        indices = np.flatnonzero(np.array(splits) == split)
        batch, by_reference = networks.take(indices), isinstance(networks, ReferenceBatch)
        resident = ResidentNetworks(batch) if len(batch) and not by_reference else None
        datasets.append(
            SplitDataset(rows.take(indices), batch.take, take_resident=resident, by_reference=by_reference)
        )
    return datasets


def _train(
    predictor: Predictor, datasets: list[SplitDataset], seed: int, fast: bool, progress: bool | None
) -> None:
    if predictor.method.cached_capture and datasets[0].by_reference:
        datasets = [dataset.traced_once(predictor.model) for dataset in datasets]
    train, val, test = datasets
    with progress_bar(predictor.method.name[-24:], predictor.task.metric, progress) as observe:
        history = trainer.fit(predictor, train, val, seed, observe=observe, fast=fast)
    if history.probe_warning:
        warnings.warn(history.probe_warning, stacklevel=3)
    evaluation.finish(predictor, history, train, val)
    for name, dataset in (("val", val), ("test", test)):
        if len(dataset):
            predictor.record.scores[name] = evaluation.evaluate(predictor, dataset, name).scores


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
