"""Read a PEFT adapter, and put one of any kind on a copy of its base."""

import copy
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import Unreadable, WrongTensors
from hiddenprobe.networks import other_formats
from hiddenprobe.networks.families.huggingface.libraries import read_settings, refusing
from hiddenprobe.networks.model_folders import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    adapter_weights,
    transformer_of,
)
from hiddenprobe.networks.state_dicts import quoted, unwrapped_names

# The other ways to initialise LoRA, such as PiSSA, rewrite the base's weights whenever it is loaded.
LEAVES_BASE_ALONE = (None, True, False, "gaussian", "eva", "orthogonal")
# These rewrote them from random draws or from training data, which nothing has kept.
CANNOT_BE_REPEATED = re.compile("pissa_niter|corda|astra|lora_ga")
# PEFT saves a replaced embedding twice, and with `bias="all"` a replaced bias, and cannot load the second.
SAVED_TWICE = re.compile(r"\.(bias|modules_to_save\.weight)$")
ROOT = "base_model.model."  # of the names in an adapter's file


def read_adapter_settings(folder: Path) -> dict[str, Any]:
    settings = read_settings(transformer_of(folder) / ADAPTER_CONFIG)
    if settings.keys() & {"lora_parameters", "fine_tune_type"}:
        raise Unreadable("other format", f"it is {other_formats.MLX}")
    if settings.get("megatron_config") or settings.get("peft_type") == "XLORA":
        raise Unreadable("unsafe", "its settings name code or further adapters to load")
    if CANNOT_BE_REPEATED.match(start := str(settings.get("init_lora_weights"))):
        raise Unreadable(
            "other format",
            f"it was initialised by {start!a:.40}, which changed its base in a way that cannot be repeated. "
            "Convert it to plain LoRA, with PEFT's "
            "`save_pretrained(..., path_initial_model_for_weight_conversion=...)`",
        )
    return settings


def read_adapter_tensors(folder: Path) -> dict[str, Tensor]:
    """Return the adapter's tensors, named from the root of its base."""
    tensors = unwrapped_names(_saved_tensors(folder))
    return {name.removeprefix(ROOT): tensor for name, tensor in tensors.items()}


def _saved_tensors(folder: Path) -> dict[str, Tensor]:
    files = adapter_weights(transformer_of(folder))
    if not files:
        other = other_formats.format_at(folder)
        raise Unreadable("unreadable", f"it is {other}" if other else f"it has no {ADAPTER_WEIGHTS[0]}")
    with refusing(f"its {files[0].name}"):
        if files[0].suffix == ".bin":
            tensors = torch.load(files[0], map_location="cpu", weights_only=True)
        else:
            tensors = safetensors.torch.load_file(files[0])
        # AdaLoRA may prune a layer to no ranks at all, but its tensors keep their two axes.
        if not tensors or any(tensor.shape == (0,) for tensor in tensors.values()):
            raise WrongTensors(f"the adapter has no weights. {other_formats.EMPTIED}")
        return {name: tensor.detach() for name, tensor in tensors.items()}


def with_adapter(base: Any, folder: Path, shares_weights: bool = True) -> Any:
    """Return PEFT's own model. It leaves the base as it is, and shares its matrices if it can."""
    settings, shared = read_adapter_settings(folder), {}
    if shares_weights and settings.get("init_lora_weights") in LEAVES_BASE_ALONE:
        replaced = {
            re.sub(r"\.(base_layer|token_adapter|original_module)", "", name)
            for name in read_adapter_tensors(folder)
        }
        named = list(base.named_parameters(remove_duplicate=False))
        written = {id(parameter) for name, parameter in named if name in replaced or parameter.ndim < 2}
        shared = {
            id(parameter): nn.Parameter(parameter.data, requires_grad=False)
            for _, parameter in named
            if id(parameter) not in written
        }
    return _load_onto(copy.deepcopy(base, shared), folder)


def merged(base: Any, folder: Path) -> Any:
    """Return a plain float32 model with the adapter in its weights, where half precision would lose it."""
    adapted = with_adapter(base, folder, shares_weights=False)
    if adapted.active_peft_config.is_prompt_learning or read_adapter_settings(folder).get(
        "layer_replication"
    ):
        raise WrongTensors(
            "it learned a prompt or added layers, which no weights of its base match. Use a probing method"
        )
    with refusing("its merged model"):
        return adapted.float().merge_and_unload()


def _load_onto(base: Any, folder: Path) -> Any:
    with refusing("its adapter"), _with_plain_names(folder) as plain_folder:
        config = peft.PeftConfig.from_pretrained(str(transformer_of(folder)))
        config.inference_mode = True
        try:
            model = peft.get_peft_model(base, config)
            for name, parameter in model.named_parameters():
                if ".default" in name:  # the adapter's own, which may have been saved in float32
                    parameter.data = parameter.data.float()
            report = model.load_adapter(str(plain_folder), "default", torch_device=str(base.device))
        except (ValueError, KeyError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "size mismatch" not in str(error):
                raise
            raise Unreadable("wrong base", " ".join(str(error).split())[:300].rstrip(".")) from None
    if surplus := [name for name in report.unexpected_keys if not SAVED_TWICE.search(name)]:
        raise Unreadable("wrong base", f"the base has no place for {quoted(surplus)}")
    if report.missing_keys:
        raise Unreadable("wrong base", f"on this base it would also need {quoted(report.missing_keys)}")
    return model.eval().requires_grad_(False)


@contextmanager
def _with_plain_names(folder: Path) -> Iterator[Path]:
    """Yield a folder with the adapter's weights, without what DDP and `torch.compile` added to the names."""
    saved = _saved_tensors(folder)
    tensors = unwrapped_names(saved)
    if tensors.keys() == saved.keys():
        yield transformer_of(folder)
        return
    with tempfile.TemporaryDirectory() as temporary:
        copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        safetensors.torch.save_file(copies, Path(temporary) / ADAPTER_WEIGHTS[0])
        yield Path(temporary)


def base_blocks(folder: Path) -> list[int] | None:
    """Return which of the base's blocks each of the adapted model's began as, if it repeats any."""
    ranges = read_adapter_settings(folder).get("layer_replication")
    return [block for start, end in ranges for block in range(start, end)] if ranges else None
