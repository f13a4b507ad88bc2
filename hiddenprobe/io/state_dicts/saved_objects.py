"""One view of whatever a checkpoint holds, whether it lies in a file or is already loaded."""

import re
from collections.abc import Mapping
from typing import Any

from hiddenprobe.io.state_dicts.arrays import LazyTensor

MAX_KEY_LENGTH = 1000
LAYER_TENSOR = re.compile(r"(^|[./])(weight|bias|kernel)($|[_:])")

LazyTensors = dict[str, LazyTensor]


class SavedObject:
    """Mappings and lists around tensors. Subclasses know further kinds of tensors, containers and modules."""

    def __init__(self, root: Any) -> None:
        self.root = root

    def tensor(self, value: Any) -> LazyTensor | None:
        """Return `value` as a tensor, if it is one."""
        return value if isinstance(value, LazyTensor) else None

    def module_tensors(self, value: Any) -> LazyTensors | None:
        """Return the state dict of `value`, if it is a whole module."""
        return None

    def container(self, value: Any) -> Mapping[Any, Any] | list[Any] | tuple[Any, ...] | None:
        """Return the mapping or the list that holds the parts of `value`, if it has any."""
        is_container = isinstance(value, Mapping | list | tuple) and not isinstance(value, LazyTensor)
        return value if is_container else None

    def may_hold_network(self) -> bool:
        return self.container(self.root) is not None or self.module_tensors(self.root) is not None

    def own_tensors(self, mapping: Mapping[Any, Any]) -> LazyTensors:
        """Return the state dict that lies directly in `mapping`. An epoch or the like is no part of it."""
        return {key_name(key): tensor for key, value in mapping.items() if (tensor := self.tensor(value))}

    def entries(self, value: Any) -> dict[str, Any]:
        """Return the parts of `value` by the names that `state_key` calls them."""
        parts = self.container(value) or {}
        pairs = parts.items() if isinstance(parts, Mapping) else enumerate(parts)
        return {key_name(key): part for key, part in pairs}


def key_name(key: Any) -> str:
    """Return a mapping's key as text that can be printed, and is of a bounded length."""
    if isinstance(key, int) and key.bit_length() > 64:
        return hex(key % 2**64)
    if isinstance(key, bytes):
        key = key[:MAX_KEY_LENGTH].decode(errors="replace")
    return str(key)[:MAX_KEY_LENGTH].encode(errors="backslashreplace").decode()


def has_layer_names(tensors: LazyTensors) -> bool:
    """Return whether tensors are named as a network's are, and not as losses, statistics or data."""
    names = (name for name, tensor in tensors.items() if tensor.axes)
    return any(LAYER_TENSOR.search(name) or re.search(r"\.[^\W\d]", name) for name in names)


def has_matrix(tensors: LazyTensors) -> bool:
    return any(tensor.axes > 1 for tensor in tensors.values())
