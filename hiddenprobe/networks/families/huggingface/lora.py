"""Run many plain LoRA adapters on one base at once.

Every adapter sees the same probes. So a layer computes one product with the base's matrix for all of them,
and adds one batched low-rank product, in which zeros pad the smaller ranks. B counts adapters.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import peft
import torch
from peft.tuners.tuners_utils import check_target_module_exists
from peft.utils.other import get_pattern_key
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hiddenprobe.networks.families.huggingface.adapters import LEAVES_BASE_ALONE

# The settings that are followed here, or that do not change a trained adapter's function. An adapter with
# any other away from its default is left to PEFT.
UNDERSTOOD = {
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "init_lora_weights"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save"),
    *("task_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode"),
    *("lora_dropout", "fan_in_fan_out", "bias", "eva_config"),
}
MAX_REPLACED_NUMBERS = 2**20  # in a matrix that an adapter holds whole, such as a classifier's


class LayerChange(NamedTuple):
    """What an adapter adds to a linear layer's output: `up @ down @ x + bias`. Any of them may be None."""

    down: Tensor | None = None  # (rank, inputs)
    up: Tensor | None = None  # (outputs, rank), with the adapter's scale in it
    bias: Tensor | None = None


Changes = dict[str, LayerChange]  # by the layer's name


class NotBatchable(Exception):
    """An adapted layer was given something other than the batch, such as a table of positions."""


def is_plain_lora(settings: dict[str, Any], tensors: dict[str, Tensor], base: nn.Module) -> bool:
    """Return whether `layer_changes` is all that the adapter does, and it fits the base."""
    defaults = peft.LoraConfig().to_dict()
    unusual = [key for key in settings.keys() - UNDERSTOOD if settings[key] not in (defaults.get(key), None)]
    if (
        unusual
        or settings.get("init_lora_weights") not in LEAVES_BASE_ALONE
        or not settings.get("target_modules")
    ):
        return False
    config = peft.LoraConfig(**{key: settings[key] for key in UNDERSTOOD - {"eva_config"} if key in settings})
    expected, replaceable = dict[str, Any](), dict[str, Any]()  # shapes
    for name, layer in base.named_modules():
        if type(layer) in (nn.Linear, Conv1D):
            outputs, inputs = _matrix(layer).shape
            replaceable[f"{name}.bias"] = getattr(layer.bias, "shape", None)
            if type(layer) is nn.Linear and outputs * inputs <= MAX_REPLACED_NUMBERS:
                replaceable[f"{name}.weight"] = (outputs, inputs)
        if name and check_target_module_exists(config, name):
            if type(layer) not in (nn.Linear, Conv1D):
                return False
            rank = _for_layer(settings, "rank_pattern", "r", name)
            expected |= {f"{name}.lora_A.weight": (rank, inputs), f"{name}.lora_B.weight": (outputs, rank)}
            replaceable.pop(f"{name}.weight", None)
    shapes = replaceable | expected
    return (
        bool(expected)
        and expected.keys() <= tensors.keys()
        and all(
            shapes.get(name.replace(".base_layer", "")) == tensor.shape for name, tensor in tensors.items()
        )
    )


def layer_changes(settings: dict[str, Any], tensors: dict[str, Tensor], base: Any) -> Changes:
    """Return a plain LoRA adapter as changes to the base's linear layers, in float32 as PEFT runs them."""
    changes: Changes = {}
    for name, stored in tensors.items():
        tensor = stored.to(base.device, torch.float32)
        layer, _, part = name.replace(".base_layer", "").removesuffix(".weight").rpartition(".")
        if part == "lora_A":
            fields = {"down": tensor}
        elif part == "lora_B":
            rank, alpha = tensor.shape[1], _for_layer(settings, "alpha_pattern", "lora_alpha", layer)
            fields = {"up": tensor * alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)}
        elif part == "bias":
            fields = {"bias": tensor - base.get_submodule(layer).bias}
        else:  # a whole matrix, which is a change of full rank
            layer = name.removesuffix(".weight")
            identity = torch.eye(len(tensor), device=tensor.device)
            fields = {"down": tensor - base.get_submodule(layer).weight, "up": identity}
        changes[layer] = changes.get(layer, LayerChange())._replace(**fields)
    return changes


def _for_layer(settings: dict[str, Any], pattern_key: str, key: str, layer: str) -> Any:
    pattern = settings.get(pattern_key) or {}
    return pattern.get(get_pattern_key(pattern, layer), settings.get(key, 8))


def _matrix(layer: Any) -> Tensor:
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


class LoraBatch:
    """Adapters of any ranks and targets, stacked layer by layer."""

    def __init__(self, adapters: Sequence[Changes]) -> None:
        self.size, self.layers = len(adapters), {}
        for name in dict.fromkeys(name for adapter in adapters for name in adapter):
            changes = [adapter.get(name, LayerChange()) for adapter in adapters]
            self.layers[name] = LayerChange(*map(_stack_padded, zip(*changes, strict=True)))

    @contextmanager
    def applied(self, base: nn.Module, probes: int) -> Iterator[None]:
        """Let `base` take `probes` inputs for the first adapter, then as many for the second, and so on."""
        with ExitStack() as hooks:
            for name, change in self.layers.items():
                hook = partial(self._add, change, self.size * probes)
                hooks.enter_context(base.get_submodule(name).register_forward_hook(hook))
            yield

    def _add(
        self, change: LayerChange, rows: int, layer: nn.Module, arguments: Any, output: Tensor
    ) -> Tensor:
        inputs = arguments[0]
        if self.size > 1 and (len(inputs) != rows or (inputs.ndim > 2 and inputs.shape[1] == rows)):
            raise NotBatchable
        result = output.reshape(self.size, -1, output.shape[-1]).float()
        if change.down is not None and change.up is not None:
            reduced = inputs.reshape(self.size, -1, inputs.shape[-1]).float() @ change.down.mT
            add = torch.baddbmm if torch.is_grad_enabled() else Tensor.baddbmm_
            result = add(result, reduced, change.up.mT)
        if change.bias is not None:
            result = result + change.bias[:, None]
        return result.view(output.shape).to(output.dtype)


def _stack_padded(tensors: Sequence[Tensor | None]) -> Tensor | None:
    present = [tensor for tensor in tensors if tensor is not None]
    if not present:
        return None
    stacked = present[0].new_zeros(
        len(tensors), *map(max, zip(*(tensor.shape for tensor in present), strict=True))
    )
    for row, tensor in zip(stacked, tensors, strict=True):
        if tensor is not None:
            row[tuple(map(slice, tensor.shape))] = tensor
    return stacked
