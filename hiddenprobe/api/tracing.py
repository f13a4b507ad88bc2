"""`hiddenprobe.trace`: one module's responses to probes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.api.networks import PathName, read, warn
from hiddenprobe.core.devices import cpu_by_default, exact_float32
from hiddenprobe.core.errors import InputError, as_public_errors, describe_error, warning_about
from hiddenprobe.io.batches import batch_of
from hiddenprobe.io.find import guess_config
from hiddenprobe.networks import forward
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.families.module.config import ModuleConfig
from hiddenprobe.networks.families.module.rehearsal import model_warnings
from hiddenprobe.networks.registry import get_family, parse_config
from hiddenprobe.networks.trace import Trace, same_response_warning
from hiddenprobe.probes.banks import make_bank
from hiddenprobe.zoo.tracer import routes_on

INTEGER_TYPES = (torch.uint8, torch.uint16, torch.uint32, torch.int8, torch.int16, torch.int32, torch.int64)


@cpu_by_default()
def trace(module: nn.Module | PathName, probes: Any, layers: Sequence[str] | None = None) -> Trace:
    """Run a copy of a module on probes, in evaluation mode and on the CPU.

    Args:
        module: Any module that takes one tensor. Or the path of an ONNX file or a Hugging Face model, which
            takes the probes that `fit` does, and no `layers`.
        probes: (N, ...) inputs, which are run as one batch. Integers stay so, unless the module refuses them.
        layers: Names or patterns of the submodules to observe. By default, all that own a matrix or a kernel.

    Returns:
        A trace of one network. Its hidden responses are each channel's mean and standard deviation.

    Raises:
        InputError: If the module cannot be read, or the probes are not finite numbers.
    """
    if isinstance(module, str | os.PathLike) and layers is None:
        config = guess_config([os.fsdecode(module)], {})
        if get_family(config.family).has_lazy_weights:
            result, messages = _trace_file(module, config, probes)
            warn(messages)
            return result
    if not isinstance(module, nn.Module):
        raise InputError(
            f"trace takes one torch.nn.Module, not a {type(module).__name__}. For a checkpoint or a state "
            "dict, load it into your model first."
        )
    probes, factory = _as_tensor(probes), module_tracing.name_of(lambda: module, type(module).__name__)
    try:
        networks, parsed = _read_module(module, factory, probes, layers)
        if not cast(ModuleArchitecture, networks.architectures[0]).vocabulary:
            probes = probes.float()
        with as_public_errors(None), exact_float32():
            result = forward.trace(networks, {"input": probes}, Capture())
            messages = [*model_warnings(networks, parsed, probes), same_response_warning(result) or ""]
        warn(filter(None, messages))
        return result
    finally:
        module_tracing.forget(factory)


@torch.no_grad()
def _trace_file(path: PathName, config: ArchitectureConfig, probes: Any) -> tuple[Trace, list[str]]:
    network = read(path, os.fsdecode(path), config)
    bank, warnings = make_bank(probes, network.architecture, None)
    with as_public_errors(None), exact_float32():
        result = forward.trace(batch_of([network]), routes_on(bank, "cpu"), Capture())
    return result, warnings + [warning_about(clause, [network.name]) for clause in network.warnings]


def _read_module(
    module: nn.Module, factory: str, probes: Tensor, layers: Sequence[str] | None
) -> tuple[NetworkBatch, ModuleConfig]:
    def read_with(**settings: int) -> tuple[NetworkBatch, ModuleConfig]:
        config = {"family": "module", "factory": factory, "input_shape": probes.shape[1:], "layers": layers}
        parsed = cast(ModuleConfig, parse_config(config | settings))
        return batch_of([read(module, "the module", parsed)]), parsed

    if not probes.is_floating_point():
        with suppress(InputError):  # such as the bytes of an image, for a model that takes floats
            return read_with(vocabulary=max(1, int(probes.max()) + 1))
    return read_with()


def _as_tensor(values: object) -> Tensor:
    try:
        probes = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))
        probes = probes.to("cpu", torch.int64 if probes.dtype in INTEGER_TYPES else torch.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"probes must be a tensor or an array of numbers ({describe_error(error)})."
        ) from None
    if probes.ndim < 2 or not probes.numel():
        raise InputError(f"probes must have the shape (N, ...), not {tuple(probes.shape)}.")
    if not probes.isfinite().all():
        raise InputError("probes must be finite.")
    return probes
