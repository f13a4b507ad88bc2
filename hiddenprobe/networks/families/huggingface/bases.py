"""Open a checkpoint together with its base, and check that the two fit."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hiddenprobe.core.errors import NotFinite, Unreadable, WrongTensors
from hiddenprobe.networks import model_folders
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.huggingface import adapters, heads, hub, models, preprocessors, resident
from hiddenprobe.networks.families.huggingface.config import HuggingFaceConfig
from hiddenprobe.networks.families.huggingface.libraries import refusing
from hiddenprobe.networks.families.huggingface.lora import is_plain_lora
from hiddenprobe.networks.families.huggingface.models import ModelKind, OpenedModel
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.state_dicts import quoted

CPU = torch.device("cpu")
CLASSIFIER = re.compile(r"(classifier(\.out_proj|\.\d+)?|classification_head\.out_proj|score)\.weight")
# A tensor with a row for each token, under any of the wrappers that PEFT puts around its layer.
EMBEDDING = re.compile(
    r"(.*\.)?(wte|embed_tokens|word_embeddings|tok_embeddings|embed_in|shared|embed_out|lm_head)"
    r"(\.token_adapter)?(\.base_layer)?\.weight"
)
BESIDE_A_MODEL = "folders with a whole model and an adapter, which is applied to it, as transformers does"


class Checkpoint(NamedTuple):
    model: Any  # for an adapter, its base
    fields: dict[str, Any]  # of its architecture
    warnings: list[str]


def open_whole_model(folder: Path, config: HuggingFaceConfig) -> Checkpoint:
    saved = models.read_config(folder)
    model, absent = models.open_model(folder, ModelKind(heads.saved_class(saved)))
    # A pooler is read only by a head.
    is_bare = model.base_model is model
    lacking = [
        name for name in absent if not models.OPTIONAL.search(name) or ("pooler" in name and not is_bare)
    ]
    if lacking:
        raise WrongTensors(f"it lacks {quoted(lacking)}, or has them in another shape")
    _check_finite(model.parameters())
    checkpoint = Checkpoint(model, {}, [])
    if saved.architectures and not heads.model_class(str(saved.architectures[0])):
        stated = f"{saved.architectures[0]!s:.60}"
        checkpoint.warnings.append(
            f"models that are run as {type(model).__name__}, since transformers has no {stated}"
        )
    has_adapter = model_folders.has_adapter(model_folders.transformer_of(folder))
    if has_adapter:
        checkpoint.warnings.append(BESIDE_A_MODEL)
    if config.base:
        return _with_base(checkpoint, config.base)
    if has_adapter and config.subtract_base is not False:
        with suppress(Unreadable):  # it runs without the base that its adapter names
            return _with_base(checkpoint, _stated_base(folder, adapters.read_adapter_settings(folder)))
    return checkpoint


def _with_base(checkpoint: Checkpoint, base_name: str) -> Checkpoint:
    model, class_name = checkpoint.model, type(checkpoint.model).__name__
    classes = model.config.num_labels if "classes" in heads.head_of(class_name, model.config) else 0
    kind = ModelKind(class_name, classes, models.vocabulary_of(model))
    reference, (base, _) = _open_base(base_name, lambda base_config: kind)
    shapes, base_shapes = shapes_of(model), shapes_of(base)
    if differing := [name for name in shapes | base_shapes if shapes.get(name) != base_shapes.get(name)]:
        raise Unreadable("wrong base", f"it and {base_name} differ in {quoted(differing)}")
    pairs = [(model.get_parameter(name), base.get_parameter(name)) for name in shapes]
    changed = tuple(slot for slot, (own, original) in enumerate(pairs) if (own != original).any())
    matrices = [
        (own.flatten()[: 2**16], original.flatten()[: 2**16]) for own, original in pairs if own.ndim > 1
    ]
    cosines = [torch.cosine_similarity(own.float(), original.float(), 0) for own, original in matrices]
    warnings = list(checkpoint.warnings)
    if torch.stack(cosines).median() < 0.2:
        warnings.append(f"weights that are unlike those of {base_name}, which may be the wrong base")
    return Checkpoint(model, {"base": reference, "changed": changed}, warnings)


def open_adapter(folder: Path, config: HuggingFaceConfig) -> Checkpoint:
    settings, tensors = adapters.read_adapter_settings(folder), adapters.read_adapter_tensors(folder)
    _check_finite(tensors.values())
    name = config.base or _stated_base(folder, settings)
    with refusing("its adapter"):
        reference, (base, absent) = _open_base(
            name, lambda base_config: _kind_of_adapter(folder, settings, tensors, base_config)
        )
        is_plain = is_plain_lora(settings, tensors, base)
    if not is_plain:
        try:
            adapters.with_adapter(base, folder)
        except Unreadable as error:
            raise Unreadable(error.reason, f"it does not fit the base {name}: {error.detail}") from None
    warnings, stated = [], str(settings.get("base_model_name_or_path") or "")
    if config.base and stated and Path(stated).name != Path(name.partition("@")[0]).name:
        warnings.append(f"adapters that name the base {stated}, and are run on {name}")
    if unsaved := [name for name in absent if name not in tensors and base.base_model is not base]:
        warnings.append(f"adapters for which {quoted(unsaved)} are zero, since they and their base lack them")
    changed = tuple(slot for slot, name in enumerate(shapes_of(base)) if _changes(tensors, name, is_plain))
    fields = {"base": reference, "changed": changed, "adapter": "lora" if is_plain else "other"}
    return Checkpoint(base, fields, warnings)


def _kind_of_adapter(
    folder: Path, settings: dict[str, Any], tensors: dict[str, Tensor], base_config: Any
) -> ModelKind:
    """Return what the base was opened as when the adapter was trained."""
    task, saved_class = settings.get("task_type"), heads.saved_class(base_config)
    if task and not (task == "FEATURE_EXTRACTION" and saved_class.endswith("EncoderModel")):
        model_class = heads.class_for_task(str(task), base_config)
    else:
        model_class = str((settings.get("auto_mapping") or {}).get("base_model_class") or saved_class)

    def rows(pattern: re.Pattern[str]) -> int:
        return next((len(tensor) for name, tensor in tensors.items() if pattern.fullmatch(name)), 0)

    if heads.model_class(model_class) and heads.model_class(model_class).main_input_name != "input_ids":
        return ModelKind(model_class, rows(CLASSIFIER))
    vocabulary = rows(EMBEDDING)
    if not vocabulary and model_folders.preprocessor_files(folder):  # PEFT then goes by the tokenizer
        tokenised = preprocessors.on_neutral_prompts(folder)
        if tokenised and tokenised.vocabulary > getattr(base_config.get_text_config(), "vocab_size", 2**62):
            vocabulary = tokenised.vocabulary
    return ModelKind(model_class, rows(CLASSIFIER), vocabulary)


def _changes(tensors: dict[str, Tensor], name: str, is_plain: bool) -> bool:
    """Return whether an adapter with these tensors may change the base's tensor `name`."""
    layer, _, part = name.rpartition(".")
    if not is_plain:
        return any(other.startswith(f"{layer}.") for other in tensors)
    names = [name, f"{layer}.base_layer.{part}", *([f"{layer}.lora_A.weight"] if part == "weight" else [])]
    return not tensors.keys().isdisjoint(names)


def _stated_base(adapter: Path, settings: dict[str, Any]) -> str:
    if not settings.get("base_model_name_or_path"):
        raise Unreadable("wrong base", "the adapter names no base. Give the setting 'base'")
    return hub.stated_base(
        adapter, str(settings["base_model_name_or_path"]), str(settings.get("revision") or "")
    )


def _open_base(name: str, kind_for: Callable[[Any], ModelKind]) -> tuple[Reference, OpenedModel]:
    """Open the base as the kind that `kind_for` gives for its config."""
    try:
        folder, path = hub.locate(name)
        config = models.read_config(folder)
        reference = hub.reference_to(folder, path)
        return reference, resident.base(reference, kind_for(config), CPU)
    except Unreadable as error:
        raise Unreadable(
            "wrong base", f"its base {name}: {error.detail}. The setting 'base' names one"
        ) from None


def _check_finite(tensors: Iterable[Tensor]) -> None:
    extremes = (torch.stack(tensor.aminmax()) for tensor in tensors if tensor.numel())
    if not all(pair.isfinite().all() for pair in extremes):
        raise NotFinite("some of its weights are NaN or infinite")


def shapes_of(model: Any) -> dict[str, Shape]:
    return {name: tuple(tensor.shape) for name, tensor in model.named_parameters(remove_duplicate=False)}
