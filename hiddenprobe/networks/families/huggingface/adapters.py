"""Read a PEFT adapter, and put one of any kind on a copy of its base."""

import copy
import re
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.models.auto import modeling_auto

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.networks.families.huggingface.models import ModelKind, read_settings, refusing, saved_class
from hiddenprobe.networks.model_folders import ADAPTER_CONFIG, present
from hiddenprobe.networks.state_dicts import quoted

CLASSES_BY_TASK = {
    "CAUSAL_LM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "SEQ_CLS": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    "TOKEN_CLS": modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
    "FEATURE_EXTRACTION": modeling_auto.MODEL_MAPPING_NAMES,
}
CLASSIFIER = re.compile(r"(classifier(\.out_proj|\.\d+)?|score)\.weight")
EMBEDDING = re.compile(r".*\b(wte|embed_tokens|word_embeddings|embed_in)(\.base_layer)?\.weight")
# The other ways to initialise LoRA, such as PiSSA, rewrite the base's weights whenever it is loaded.
LEAVES_BASE_ALONE = (None, True, False, "gaussian", "eva", "orthogonal")


def read_adapter_settings(folder: Path) -> dict[str, Any]:
    settings = read_settings(folder / ADAPTER_CONFIG)
    if settings.get("megatron_config") or settings.get("peft_type") == "XLORA":
        raise Unreadable("unsafe", "its settings name code or further adapters to load")
    return settings


def read_adapter_tensors(folder: Path) -> dict[str, Tensor]:
    """Return the adapter's tensors, named from the root of its base."""
    files = present(folder, ("adapter_model.safetensors", "adapter_model.bin"))
    if not files:
        raise Unreadable("unreadable", "it has no adapter_model.safetensors")
    with refusing(f"its {files[0].name}"):
        if files[0].suffix == ".bin":
            tensors = torch.load(files[0], map_location="cpu", weights_only=True)
        else:
            tensors = safetensors.torch.load_file(files[0])
        return {name.removeprefix("base_model.model."): tensor.detach() for name, tensor in tensors.items()}


def kind_of_adapter(settings: dict[str, Any], tensors: dict[str, Tensor], base_config: Any) -> ModelKind:
    """Return what the base was opened as when the adapter was trained."""
    if task := settings.get("task_type"):
        model_class = CLASSES_BY_TASK.get(str(task), {}).get(base_config.model_type)
        if not isinstance(model_class, str):
            raise Unreadable(
                "wrong base", f"its task {task!a} is not run on a base of {base_config.model_type}"
            )
    else:
        model_class = (settings.get("auto_mapping") or {}).get("base_model_class") or saved_class(base_config)

    def rows(pattern: re.Pattern[str]) -> int:
        return next((len(tensor) for name, tensor in tensors.items() if pattern.fullmatch(name)), 0)

    return ModelKind(model_class, rows(CLASSIFIER), rows(EMBEDDING))


def with_adapter(base: Any, folder: Path, to_merge: bool = False) -> Any:
    """Return PEFT's own model. It leaves the base as it is, and shares its matrices if it can."""
    settings, tensors = read_adapter_settings(folder), read_adapter_tensors(folder)
    shared = {}
    if not to_merge and settings.get("init_lora_weights") in LEAVES_BASE_ALONE:
        replaced = {name.replace(".base_layer", "") for name in tensors}
        named = list(base.named_parameters(remove_duplicate=False))
        written = {id(parameter) for name, parameter in named if name in replaced or parameter.ndim < 2}
        shared = {
            id(parameter): nn.Parameter(parameter.data, requires_grad=False)
            for _, parameter in named
            if id(parameter) not in written
        }
    with refusing("its adapter"):
        config = peft.PeftConfig.from_pretrained(str(folder))
        config.inference_mode = True
        try:
            model = peft.get_peft_model(copy.deepcopy(base, shared), config)
            report = model.load_adapter(str(folder), "default", torch_device=str(base.device))
        except (ValueError, KeyError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "size mismatch" not in str(error):
                raise
            raise Unreadable("wrong base", " ".join(str(error).split())[:300].rstrip(".")) from None
    # With `bias="all"`, PEFT saves the bias of a replaced layer twice, and cannot load the second.
    if surplus := [name for name in report.unexpected_keys if not name.endswith(".bias")]:
        raise Unreadable("wrong base", f"the base has no place for {quoted(surplus)}")
    if report.missing_keys:
        raise Unreadable("wrong base", f"on this base it would also need {quoted(report.missing_keys)}")
    return model.eval().requires_grad_(False)
