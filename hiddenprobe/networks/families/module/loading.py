"""Match a checkpoint's tensors with those of the model that the user's factory builds."""

import numpy as np

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.state_dicts import StateDict, pick_tensors, quoted, unwrapped_names


def match_tensors(state_dict: StateDict, architecture: ModuleArchitecture) -> list[np.ndarray]:
    """Return the checkpoint's tensors in the model's order. A missing or unexpected one is refused."""
    shapes = unwrapped_names(architecture.tensors())
    tensors = {
        name: tensor
        for name, tensor in state_dict.items()
        if tensor.size and not name.endswith(module_tracing.BATCH_COUNTER)
    }
    # A trainer such as Lightning's holds the model as an attribute, whose name then leads every tensor's.
    parents = next(iter(tensors), "").split(".")[:-1]
    prefixes = ("".join(f"{part}." for part in parents[:end]) for end in range(len(parents) + 1))
    prefix = max(prefixes, key=lambda prefix: sum(prefix + name in tensors for name in shapes))
    if unexpected := sorted(tensors.keys() - {prefix + name for name in shapes}):
        raise Unreadable("wrong tensors", f"{architecture.factory} has no place for {quoted(unexpected)}")
    tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    if shapes.keys() - tensors.keys():  # safetensors keeps only one name of a tied tensor
        model = module_tracing.cpu_instance(architecture.factory, architecture.arguments)
        tensor_ids = {
            name: id(tensor) for name, tensor in unwrapped_names(model.state_dict(keep_vars=True)).items()
        }
        by_id = {tensor_ids[name]: tensor for name, tensor in tensors.items()}
        tensors = {name: by_id[tensor_ids[name]] for name in shapes if tensor_ids[name] in by_id}
    return pick_tensors(tensors, shapes)
