"""Checkpoints of a user's own class: together under `torch.func.vmap` where it allows, else one by one."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError, RunError, is_out_of_memory
from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module.architecture import HookPoint, ModuleArchitecture
from hiddenprobe.networks.families.module.encodings import decode
from hiddenprobe.networks.families.module.module_tracing import forward_hooks, run_model, shared_instance
from hiddenprobe.networks.reductions import moments

# Architectures that vmap has refused, as it does control flow that depends on values.
looped: set[ModuleArchitecture] = set()


def run(
    architecture: ModuleArchitecture,
    tensors: Sequence[Tensor],
    routes: Mapping[str, Tensor],
    capture: Capture,
) -> tuple[Tensor, Tensor]:
    """Return the outputs and hidden responses. A response is a layer's output, whatever `capture.site` is."""
    if capture.reduce != "moments":
        raise InputError(f"the module family keeps a map's moments, not the reduction '{capture.reduce}'.")
    (probes,) = routes.values()
    model = shared_instance(architecture.factory, architecture.arguments, tensors[0].device, tensors[0].dtype)
    hook_points = [
        point for depth, point in enumerate(architecture.taps) if capture.keeps(depth, len(architecture.taps))
    ]
    inputs = probes if architecture.vocabulary else probes.to(tensors[0].dtype)
    run_network = partial(run_instance, architecture, model, hook_points, inputs)

    def run_chunk(*stacked: Tensor) -> Sequence[Tensor]:
        if len(stacked[0]) > 1 and architecture not in looped:
            try:
                with warnings.catch_warnings(action="ignore"):  # of operators that vmap itself loops over
                    return torch.vmap(run_network)(*stacked)
            except (RuntimeError, NotImplementedError) as error:
                # Neither of these says anything about vmap.
                if is_out_of_memory(error) or (probes.is_cuda and torch.cuda.is_current_stream_capturing()):
                    raise
                looped.add(architecture)
        results = [run_network(*network_tensors) for network_tensors in zip(*stacked, strict=True)]
        return [torch.stack(parts) for parts in zip(*results, strict=True)]

    output, hidden = in_chunks(run_chunk, probes.numel() * architecture.widths[0], *tensors)
    return output, hidden


def run_instance(
    architecture: ModuleArchitecture,
    model: nn.Module,
    hook_points: Sequence[HookPoint],
    probes: Tensor,
    *tensors: Tensor,
) -> tuple[Tensor, Tensor]:
    """Run `model` with one network's tensors. Return its (N, C) outputs and (U, N, 2) responses."""
    by_call = {(point.layer, point.call): point for point in hook_points}
    responses: dict[HookPoint, Tensor] = {}
    dtype = probes.dtype if probes.is_floating_point() else tensors[0].dtype

    def on_output(name: str, call: int, output: Tensor) -> None:
        # Reduced at once, since an activation may go on to overwrite the output.
        if point := by_call.get((name, call)):
            real = output.abs() if output.is_complex() else output
            maps = real.to(dtype).movedim((point.channel_axis, point.probe_axis), (0, 1))
            responses[point] = moments(maps.reshape(point.width, len(probes), -1, 1))

    encodings = dict(architecture.encodings)
    held: dict[str, Tensor] = dict(model.named_parameters(remove_duplicate=False))
    held.update(model.named_buffers(remove_duplicate=False))
    state = {
        name: decode(tensor, encodings.get(name), held.get(name, tensor).dtype)
        for (name, _), tensor in zip(architecture.state, tensors, strict=True)
    }
    with forward_hooks(model, [point.layer for point in hook_points], on_output):
        forward = partial(torch.func.functional_call, model, state, tie_weights=False)
        # A copy of the probes, in case the model changes its input in place.
        output = run_model(forward, architecture.factory, probes.clone())
    if output.is_complex():
        output = torch.view_as_real(output.resolve_conj())
    if output.numel() != len(probes) * architecture.outputs:
        raise RunError(
            f"factory: {architecture.factory} must give {architecture.outputs} numbers for each probe, "
            f"but gives {list(output.shape)} for {len(probes)}."
        )
    if skipped := [point.layer for point in hook_points if point not in responses]:
        raise RunError(f"the layer '{skipped[0]}' runs for some networks only. Leave it out of 'layers'.")
    no_units = probes.new_empty(0, len(probes), 2, dtype=dtype)
    hidden = torch.cat([no_units, *(responses[point] for point in hook_points)])
    return output.reshape(len(probes), -1), hidden
