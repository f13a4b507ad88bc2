"""The tensors and modules in a checkpoint that the caller has already loaded."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import WrongTensors, describe_error
from hiddenprobe.io.state_dicts.arrays import LazyTensor, in_held_type
from hiddenprobe.io.state_dicts.saved_objects import LazyTensors, SavedObject, key_name


class LiveObject(SavedObject):
    """A module, a state dict, or mappings and lists around them."""

    def tensor(self, value: Any) -> LazyTensor | None:
        return (
            LazyTensor(value.ndim, partial(_array, value)) if isinstance(value, Tensor | np.ndarray) else None
        )

    def module_tensors(self, value: Any) -> LazyTensors | None:
        return self.own_tensors(value.state_dict()) if isinstance(value, nn.Module) else None

    def own_tensors(self, mapping: Mapping[Any, Any]) -> LazyTensors:
        tensors = super().own_tensors(mapping)
        # A weight or a bias that is no tensor must be refused, and not passed over.
        for key, value in mapping.items():
            layer, _, role = (name := key_name(key)).rpartition(".")
            if role in ("weight", "bias") and value is not None and (layer or tensors):
                tensors.setdefault(name, LazyTensor(0, partial(_array, value)))
        return tensors


def _array(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return in_held_type(value)
    if not isinstance(value, Tensor):
        raise WrongTensors(f"it is a {type(value).__name__}, not a tensor")
    try:
        tensor = value.detach()
        if tensor.is_complex():
            tensor = tensor.to(torch.complex64)
        elif tensor.is_floating_point():
            tensor = tensor.float()
        return tensor.numpy(force=True)
    except (RuntimeError, TypeError, ValueError) as error:  # such as a meta, lazy or sparse tensor
        raise WrongTensors(describe_error(error)) from None
