"""Match a checkpoint's tensors with those of the model that the user's factory builds."""

import numpy as np

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.state_dicts import StateDict, pick_tensors, quoted, unwrapped_names


def match_tensors(state_dict: StateDict, architecture: ModuleArchitecture) -> list[np.ndarray]:
    """The checkpoint's tensors in the model's order. None may be absent or left over."""
    shapes = unwrapped_names(architecture.tensors())
    tensors = {
        name: tensor
        for name, tensor in state_dict.items()
        if tensor.size and not name.endswith(module_tracing.COUNTER)
    }
    # A trainer such as Lightning's holds the model as an attribute, whose name then leads every tensor's.
    parents = next(iter(tensors), "").split(".")[:-1]
    prefixes = ("".join(f"{part}." for part in parents[:end]) for end in range(len(parents) + 1))
    prefix = max(prefixes, key=lambda prefix: sum(prefix + name in tensors for name in shapes))
    if strays := sorted(tensors.keys() - {prefix + name for name in shapes}):
        raise Unreadable("wrong tensors", f"{architecture.factory} has no place for {quoted(strays)}")
    tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    if shapes.keys() - tensors.keys():  # safetensors keeps only one name of a tied tensor
        model = module_tracing.on_cpu(architecture.factory, architecture.arguments)
        identity = {
            name: id(tensor) for name, tensor in unwrapped_names(model.state_dict(keep_vars=True)).items()
        }
        stored = {identity[name]: tensor for name, tensor in tensors.items()}
        tensors = {name: stored[identity[name]] for name in shapes if identity[name] in stored}
    return pick_tensors(tensors, shapes)
