"""The tensors, containers and whole modules in a pickle, recognised without running any of its code."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from hiddenprobe.core.errors import TooLarge, WrongTensors
from hiddenprobe.io.formats.pickled_arrays import array_parts, is_array, read_array
from hiddenprobe.io.formats.pickles import Call
from hiddenprobe.io.formats.torch_files import TorchCheckpoint, corrupt_on_error, is_tensor, tensor_arguments
from hiddenprobe.io.state_dicts.arrays import LazyTensor
from hiddenprobe.io.state_dicts.saved_objects import (
    LAYER_TENSOR,
    MAX_KEY_LENGTH,
    LazyTensors,
    SavedObject,
    key_name,
)

# Modules may be shared, so a small pickle can describe an endless tree.
MAX_MODULE_PARTS = 200_000
SCRIPTED_MODULE = re.compile(
    r"^class (\w+)\(Module\):\n  __parameters__ = (.*)(?:\n  __buffers__ = (.*))?", re.MULTILINE
)

# A module's own parameters and buffers, and its submodules. Each is by name, and may be None.
ModuleParts = tuple[dict[Any, Any], dict[Any, Any]]


class PickledObject(SavedObject):
    """What `torch.save`, `torch.jit.save` or `pickle.dump` was given."""

    def __init__(self, checkpoint: TorchCheckpoint) -> None:
        super().__init__(checkpoint.root)
        self.checkpoint, self.parts_seen = checkpoint, 0
        self.scripted_classes = _scripted_classes(checkpoint.scripts)

    def tensor(self, value: Any) -> LazyTensor | None:
        if is_tensor(value):
            return LazyTensor(_axes(value), partial(self.checkpoint.array, value))
        return LazyTensor(_axes(value), partial(self._read_array, value)) if is_array(value) else None

    def _read_array(self, value: Call) -> np.ndarray:
        with corrupt_on_error():
            return read_array(value, self.checkpoint.budget)

    def container(self, value: Any) -> Mapping[Any, Any] | list[Any] | tuple[Any, ...] | None:
        if not isinstance(value, Call):
            return super().container(value)
        if is_tensor(value) or is_array(value):
            return None
        return value.items or value.elements or _attributes(value)

    def own_tensors(self, mapping: Mapping[Any, Any]) -> LazyTensors:
        if any(map(is_tensor, mapping.values())):  # then NumPy arrays are records, such as a loss curve
            mapping = {
                key: value
                for key, value in mapping.items()
                if is_tensor(value) or LAYER_TENSOR.search(key_name(key))
            }
        return super().own_tensors(mapping)

    def module_tensors(self, value: Any) -> LazyTensors | None:
        if (root_parts := self._module_parts(value)) is None:
            return None
        tensors, pending = LazyTensors(), [("", root_parts)]
        while pending:
            path, (own, submodules) = pending.pop()
            if len(path) > MAX_KEY_LENGTH:
                raise TooLarge("its modules contain themselves, or are nested too deeply")
            tensors |= {path + name: tensor for name, tensor in SavedObject.own_tensors(self, own).items()}
            for key, submodule in reversed(submodules.items()):
                if submodule is None:
                    continue
                name = path + key_name(key)
                if (parts := self._module_parts(submodule)) is None or ".quantized." in submodule.name[:200]:
                    raise WrongTensors(
                        f"its part '{name}' packs its tensors in a way that only its code can undo, as a "
                        "quantised layer does"
                    )
                pending.append((f"{name}.", parts))
        return tensors

    def _module_parts(self, value: Any) -> ModuleParts | None:
        if not isinstance(value, Call) or (attributes := _attributes(value)) is None:
            return None
        if value.name in self.scripted_classes:
            self._count(len(attributes))
            names = self.scripted_classes[value.name]
            return {key: part for key, part in attributes.items() if names is None or key in names}, {
                key: part for key, part in attributes.items() if self._is_scripted(part)
            }
        parameters, buffers, submodules = (
            attributes.get(key) for key in ("_parameters", "_buffers", "_modules")
        )
        if not (isinstance(parameters, dict) and isinstance(buffers, dict) and isinstance(submodules, dict)):
            return None
        unsaved = _set_members(attributes.get("_non_persistent_buffers_set"))
        self._count(len(parameters) + len(buffers) + len(submodules) + len(unsaved))
        unsaved_names = {name for name in unsaved if isinstance(name, str)}
        return parameters | {
            key: part for key, part in buffers.items() if key not in unsaved_names
        }, submodules

    def _is_scripted(self, value: Any) -> bool:
        """Return whether `value` is a TorchScript module, or the packed weights of a quantised one."""
        return isinstance(value, Call) and (
            value.name in self.scripted_classes or value.name.startswith("__torch__.torch.classes.quantized")
        )

    def _count(self, parts: int) -> None:
        self.parts_seen += 1 + parts
        if self.parts_seen > MAX_MODULE_PARTS:
            raise TooLarge(f"its modules have over {MAX_MODULE_PARTS:,} parts")


def _attributes(value: Call) -> dict[Any, Any] | None:
    """Return an object's `__dict__`. It may come with slots, or as the first argument of a function."""
    state = value.arguments if value.state is None else value.state
    if isinstance(state, tuple) and state:
        state = state[0]
    return state if isinstance(state, dict) else None


def _set_members(value: Any) -> list[Any]:
    if isinstance(value, Call) and isinstance(value.arguments, tuple) and value.arguments:
        value = value.arguments[0]
    return value if isinstance(value, list) else []


def _axes(value: Call) -> int:
    try:
        return len(array_parts(value)[0] if is_array(value) else tensor_arguments(value)[2])
    except (ValueError, LookupError, TypeError, AttributeError):
        return 0  # reading it will say what is wrong


def _scripted_classes(scripts: Mapping[str, bytes]) -> dict[str, set[str] | None]:
    """Return the names of the parameters and buffers that each TorchScript module class declares.

    Early versions of TorchScript declare no buffers. Then the names are None, and every tensor counts.
    """
    classes: dict[str, set[str] | None] = {}
    for path, source in scripts.items():
        package = path[:MAX_KEY_LENGTH].removeprefix("code/").removesuffix(".py").replace("/", ".")
        for match in SCRIPTED_MODULE.finditer(source.decode(errors="replace")):
            name, parameters, buffers = match.groups()
            names = None if buffers is None else set(re.findall(r'"([^"]*)"', parameters + buffers))
            classes[f"{package}.{name}"] = names
            if len(classes) > MAX_MODULE_PARTS:
                raise TooLarge(f"it declares over {MAX_MODULE_PARTS:,} modules")
    return classes
