"""Checkpoints of a user's own class: together under `torch.func.vmap` where it allows, else one by one."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module.architecture import HookPoint, ModuleArchitecture
from hiddenprobe.networks.families.module.module_tracing import forward_hooks, run_model, template
from hiddenprobe.networks.reductions import moments

# Architectures that vmap has refused, as it does control flow that depends on values.
looped: set[ModuleArchitecture] = set()


def run(
    module: ModuleArchitecture, tensors: Sequence[Tensor], routes: Mapping[str, Tensor], capture: Capture
) -> tuple[Tensor, Tensor]:
    """A response is a layer's own output, whatever site the capture names."""
    if capture.reduce != "moments":
        raise InputError(f"the module family keeps a map's moments, not the reduction '{capture.reduce}'.")
    (probes,) = routes.values()
    model = template(module.factory, module.arguments, tensors[0].device, tensors[0].dtype)
    taps = [tap for depth, tap in enumerate(module.taps) if capture.keeps(depth, len(module.taps))]
    kinds = {name: each.dtype for name, each in model.named_buffers(remove_duplicate=False)}
    one = partial(_one, module, model, kinds, taps, probes.to(tensors[0].dtype))

    def several(*stacked: Tensor) -> Sequence[Tensor]:
        if len(stacked[0]) > 1 and module not in looped:
            try:
                with warnings.catch_warnings(action="ignore"):  # of operators that vmap itself loops over
                    return torch.vmap(one)(*stacked)
            except (RuntimeError, NotImplementedError):
                looped.add(module)
        results = [one(*own) for own in zip(*stacked, strict=True)]
        return [torch.stack(parts) for parts in zip(*results, strict=True)]

    output, hidden = in_chunks(several, probes.numel() * module.widths[0], *tensors)
    return output, hidden


def _one(
    module: ModuleArchitecture,
    model: nn.Module,
    kinds: Mapping[str, torch.dtype],
    taps: Sequence[HookPoint],
    probes: Tensor,
    *tensors: Tensor,
) -> tuple[Tensor, Tensor]:
    wanted = {(tap.layer, tap.call): tap for tap in taps}
    heard: dict[HookPoint, Tensor] = {}

    def on_output(name: str, call: int, output: Tensor) -> None:
        # Reduced at once, since an activation may go on to overwrite the output.
        if tap := wanted.get((name, call)):
            maps = output.to(tensors[0].dtype).movedim((tap.channel_axis, tap.probe_axis), (0, 1))
            heard[tap] = moments(maps.reshape(tap.width, len(probes), -1, 1))

    state = {
        name: each.to(kinds.get(name, each.dtype))
        for (name, _), each in zip(module.state, tensors, strict=True)
    }
    with forward_hooks(model, [tap.layer for tap in taps], on_output):
        forward = partial(torch.func.functional_call, model, state, tie_weights=False)
        # A copy of the probes, in case the model changes its input in place.
        output = run_model(forward, module.factory, probes.clone())
    if output.numel() != len(probes) * module.outputs:
        raise RunError(
            f"factory: {module.factory} must give {module.outputs} numbers for each probe, but gives "
            f"{list(output.shape)} for {len(probes)}."
        )
    for tap in set(taps) - heard.keys():
        raise RunError(f"the layer '{tap.layer}' runs for some networks only. Leave it out of 'layers'.")
    hidden = torch.cat([probes.new_empty(0, len(probes), 2), *(heard[tap] for tap in taps)])
    return output.reshape(len(probes), -1), hidden
