"""A checkpoint's tensors for the methods that read weights: its change from the base, if it has one."""

from collections.abc import Callable

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.networks.families.huggingface import resident
from hiddenprobe.networks.families.huggingface.adapters import (
    merged,
    read_adapter_settings,
    read_adapter_tensors,
)
from hiddenprobe.networks.families.huggingface.architecture import HuggingFaceArchitecture
from hiddenprobe.networks.families.huggingface.hub import folder_of
from hiddenprobe.networks.families.huggingface.lora import layer_changes
from hiddenprobe.networks.reference_batch import LazyTensors, all_zeros
from hiddenprobe.networks.references import Reference

CPU = torch.device("cpu")


def read_tensors(
    architecture: HuggingFaceArchitecture, reference: Reference, device: torch.device
) -> LazyTensors:
    """Return the tensors in float32. The files are opened on the CPU, and nothing is run."""
    try:
        with resident.lock:
            tensor_named = _reader(architecture, reference)
    except Unreadable as error:
        raise InputError(f"{reference.path}: {error}.") from None
    changed = set(architecture.changed_tensors)

    def compute(slot: int) -> Tensor:
        name, shape = architecture.state[slot]
        if architecture.subtracts_base and slot not in changed:
            return all_zeros(shape, device)
        return tensor_named(name).to(device)

    return LazyTensors(len(architecture.state), compute)


def _reader(architecture: HuggingFaceArchitecture, reference: Reference) -> Callable[[str], Tensor]:
    kind, subtracts = resident.kind_of(architecture), architecture.subtracts_base
    base = resident.base(architecture.base, kind, CPU).model if architecture.base else None
    if architecture.adapter == "lora":
        folder = folder_of(reference)
        changes = layer_changes(read_adapter_settings(folder), read_adapter_tensors(folder), base)

        def of_lora(name: str) -> Tensor:
            assert base
            layer, _, part = name.rpartition(".")
            down, up, bias = changes.get(layer, (None, None, None))
            change = torch.zeros(base.get_parameter(name).shape)
            if part == "bias" and bias is not None:
                change = bias
            elif part == "weight" and down is not None and up is not None:
                change = (up @ down).T if isinstance(base.get_submodule(layer), Conv1D) else up @ down
            return change if subtracts else base.get_parameter(name).float() + change

        return of_lora
    if architecture.adapter:
        model = merged(base, folder_of(reference))
    else:
        model = resident.whole_model(reference, kind, CPU, keep=False).model

    def of_model(name: str) -> Tensor:
        tensor = model.get_parameter(name).detach().float()
        return tensor - base.get_parameter(name) if base and subtracts else tensor

    return of_model
