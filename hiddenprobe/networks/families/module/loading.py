"""Match a checkpoint's tensors with those of the model that the user's factory builds."""

import numpy as np

from hiddenprobe.core.errors import WrongTensors
from hiddenprobe.networks import reparametrisations
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.families.module.encodings import encode, needed_encoding
from hiddenprobe.networks.state_dicts import StateDict, no_place_for, pick_tensors, unwrapped_names

RUNNING_STATISTICS = ("running_mean", "running_var")  # an infinity here is a diverged run's, and not a mask


def load_tensors(
    state_dict: StateDict, architecture: ModuleArchitecture
) -> tuple[ModuleArchitecture, list[np.ndarray]]:
    """Return the architecture with this checkpoint's encodings, and its tensors in the model's order."""
    model = module_tracing.cpu_instance(architecture.factory, architecture.arguments)
    fresh, buffers = model.state_dict(), dict(model.named_buffers(remove_duplicate=False))
    tensors, encodings = [], []
    for (name, _), array in zip(architecture.state, _match(state_dict, architecture), strict=True):
        is_mask = name in buffers and not name.endswith(RUNNING_STATISTICS)
        encoding = needed_encoding(array, fresh[name].dtype, is_mask or bool(fresh[name].isinf().any()))
        tensors.append(encode(array, encoding))
        if encoding:
            encodings.append((name, encoding))
    return architecture.model_copy(update={"encodings": tuple(encodings)}), tensors


def _match(state_dict: StateDict, architecture: ModuleArchitecture) -> list[np.ndarray]:
    """Return the tensors in the model's order. A missing or unexpected one is refused."""
    shapes = unwrapped_names(dict(architecture.state))
    tensors = {
        name: tensor
        for name, tensor in state_dict.items()
        if tensor.size and not name.endswith(module_tracing.BATCH_COUNTER)
    }
    # A trainer such as Lightning's holds the model as an attribute, whose name then leads every tensor's.
    parents = next(iter(tensors), "").split(".")[:-1]
    prefixes = ("".join(f"{part}." for part in parents[:end]) for end in range(len(parents) + 1))
    names, wanted = ({*named, *reparametrisations.find(named)} for named in (tensors, shapes))
    prefix = max(prefixes, key=lambda prefix: sum(prefix + name in names for name in wanted))
    tensors = reparametrisations.in_form_of(tensors, {prefix + name: shape for name, shape in shapes.items()})
    if unexpected := sorted(tensors.keys() - {prefix + name for name in shapes}):
        raise WrongTensors(f"{architecture.factory} has {no_place_for(unexpected)}")
    tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    if shapes.keys() - tensors.keys():  # safetensors keeps only one name of a tied tensor
        model = module_tracing.cpu_instance(architecture.factory, architecture.arguments)
        held = unwrapped_names(model.state_dict(keep_vars=True))
        by_id = {id(held[name]): tensor for name, tensor in tensors.items()}
        tensors = {name: by_id[id(held[name])] for name in shapes if id(held[name]) in by_id}
    return pick_tensors(tensors, shapes)
