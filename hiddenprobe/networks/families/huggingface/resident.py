"""The models that a process keeps open: one base, and while probes are learned a few small fine-tunes."""

import threading
from functools import lru_cache
from typing import Any

import torch

from hiddenprobe.networks.families.huggingface.architecture import HuggingFaceArchitecture
from hiddenprobe.networks.families.huggingface.heads import head_of
from hiddenprobe.networks.families.huggingface.hub import folder_of
from hiddenprobe.networks.families.huggingface.models import (
    ModelKind,
    OpenedModel,
    open_model,
    read_config,
    vocabulary_of,
)
from hiddenprobe.networks.references import Reference

MAX_KEPT_BYTES = 256 * 2**20
Key = tuple[Reference, ModelKind, torch.device]

# Fits on several threads share these models, and hook them while they run.
lock = threading.RLock()
_base: dict[Key, OpenedModel] = {}
_kept: dict[Key, tuple[OpenedModel, int]] = {}  # with their bytes


def kind_of(architecture: HuggingFaceArchitecture) -> ModelKind:
    classes = architecture.outputs if "classes" in architecture.head else 0
    return ModelKind(architecture.model_class, classes, architecture.vocabulary)


def base(reference: Reference, kind: ModelKind, device: torch.device) -> OpenedModel:
    """Return the base, which replaces any other on its device."""
    key = reference, kind, device
    folder_of(reference)  # an open base is refused too, once its files have changed
    with lock:
        if key not in _base:
            for other in [other for other in _base if other[2] == device]:
                del _base[other]
            _base[key] = opened = _open(*key)
            # Reading asks for it as its folder has it, and tracing by the sizes that were then found.
            _base[reference, _kind_as_opened(opened.model, kind), device] = opened
        return _base[key]


def _kind_as_opened(model: Any, kind: ModelKind) -> ModelKind:
    classes = model.config.num_labels if "classes" in head_of(kind.model_class, model.config) else 0
    return ModelKind(kind.model_class, classes, vocabulary_of(model))


@lru_cache(maxsize=64)
def own_vocabulary(reference: Reference) -> int:
    """Return how many tokens a base has by its own config, or 0."""
    return getattr(read_config(folder_of(reference)).get_text_config(), "vocab_size", None) or 0


def release_base() -> None:
    _base.clear()


def whole_model(reference: Reference, kind: ModelKind, device: torch.device, keep: bool) -> OpenedModel:
    """Return a model that is no adapter. `keep` asks to keep it for later steps, if there is room."""
    key = reference, kind, device
    with lock:
        if key in _kept:
            return _kept[key][0]
        opened = _open(*key)
        size = sum(parameter.nbytes for parameter in opened.model.parameters())
        if keep and size <= MAX_KEPT_BYTES:
            while size + sum(kept_size for _, kept_size in _kept.values()) > MAX_KEPT_BYTES:
                del _kept[next(iter(_kept))]
            _kept[key] = opened, size
        return opened


def _open(reference: Reference, kind: ModelKind, device: torch.device) -> OpenedModel:
    opened = open_model(folder_of(reference), kind)
    opened.model.to(device)
    return opened
