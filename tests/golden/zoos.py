"""Tiny seeded zoos, and the tiny fit of every method that is recorded on them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.migrations import FORMER_SETTINGS
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.spec import has_cached_form, resolve_method
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.networks.registry import parse_architecture
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.training import evaluation, trainer
from hiddenprobe.training.loading import load_networks
from hiddenprobe.zoo import table
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.padded import pad_table
from tests.support.zoos import alike, random_cnns, random_transformers, written

CLASSES = {"inr": ("a", "b", "c")}
# The most that each setting may be, for the methods that have it.
TINY = {
    **dict.fromkeys(("width", "inner", "output_width", "encoder_width", "np_width", "head_width"), 8),
    **dict.fromkeys(("classifier_width", "attention_width", "node_inner"), 8),
    **dict.fromkeys(("probes", "rank", "side", "vectors", "projection", "picture"), 4),
    **{"heads": 2, "depth": 2, "rounds": 4, "least_rows": 2, "warmup_steps": 2},
}


def draw(kind):
    """A zoo table of 12 training and 6 validation networks."""
    modules = {
        "inr": lambda: alike("mlp", ["sine"], 18),
        "cnn": lambda: alike("cnn", ["relu", "tanh"], 18),
        "mixed": lambda: random_cnns(0, 18),
        "transformer": lambda: random_transformers(0, 18),
    }[kind]()
    labels = np.arange(18) % 3 if kind in CLASSES else np.random.default_rng(0).random(18)
    members = []
    for number, (module, label) in enumerate(zip(modules, labels, strict=True)):
        name, split = f"{number:02d}", "train" if number < 12 else "val"
        members.append(table.ZooRecord(name, name, split, float(label), module.architecture, module.flat()))
    return table.zoo_table(members, {})


def architectures_of(zoo):
    return [parse_architecture(text) for text in zoo["architecture"].to_pylist()]


def tiny_methods(kind, zoo):
    """The settings of each method that reads the zoo, by name."""
    traits, methods = ZooInfo.of(architectures_of(zoo), stored_task(CLASSES.get(kind))).traits, {}
    for name, settings_class in METHODS.items():
        small = resolve_method(name, {"size": "small"}, {"epochs": 2, "batch_size": 6}, zoo=traits)
        if small.settings.unsupported_reason(traits):
            continue
        settings = small.dump()
        for key in settings.keys() & TINY.keys():
            settings[key] = min(settings[key], TINY[key])
        if "channels" in settings:
            settings["channels"] = [4, 4] if isinstance(settings["channels"], list) else 2
        if "np_channels" in settings:
            settings["np_channels"] = [4, 4]
        methods[name] = settings
        if has_cached_form(settings_class):
            methods[f"{name}-cached"] = resolve_method(f"{name}-cached", {"defaults": settings}).dump()
    return methods


def fit(kind, zoo, name, settings, scratch, **options):
    """The predictor, and the history of its training loop, to which `options` go."""
    architectures = architectures_of(zoo)
    info = ZooInfo.of(set(architectures), stored_task(CLASSES.get(kind)))
    padded = pad_table(zoo, choose_padding(dict.fromkeys(architectures, 1), 2.0), info.max_depth)
    train, val = (
        load_networks(written(padded.filter(pc.field("split") == split), scratch, split), torch.device("cpu"))
        for split in ("train", "val")
    )
    method = resolve_method(name, FORMER_SETTINGS[1].get(name.removesuffix("-cached"), {}) | settings)
    bank = random_bank(info.architecture, 4, 0) if method.cached_capture else None
    predictor = trainer.new_predictor(method, info, bank, 0)
    history = trainer.fit(predictor, train, val, 0, **options)
    if history.paused_selection_score is None:
        evaluation.finish(predictor, replace(history), train, val)
    return predictor, history


def read_zoo(folder) -> pa.Table:
    return arrow.read([Location.of(folder / "zoo-0.parquet")], table.SCHEMA, table.SCHEMA.names)
