"""Open a folder once, to check it and to record its architecture."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from hiddenprobe.core.errors import NotFinite, Unreadable, WrongTensors
from hiddenprobe.networks import model_folders
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.huggingface import adapters, models, preprocessors, resident
from hiddenprobe.networks.families.huggingface.architecture import (
    SOFT_PROMPT_TOKENS,
    Head,
    HuggingFaceArchitecture,
)
from hiddenprobe.networks.families.huggingface.config import HuggingFaceConfig
from hiddenprobe.networks.families.huggingface.lora import is_plain_lora
from hiddenprobe.networks.families.huggingface.models import ModelKind, OpenedModel
from hiddenprobe.networks.families.huggingface.responses import Inputs, respond
from hiddenprobe.networks.family import OpenedFolder
from hiddenprobe.networks.model_folders import locate, present
from hiddenprobe.networks.references import Reference, digest_of
from hiddenprobe.networks.state_dicts import quoted

CPU = torch.device("cpu")


class Checkpoint(NamedTuple):
    model: Any  # for an adapter, its base
    kind: ModelKind
    fields: dict[str, Any]  # of its architecture
    warnings: list[str]


def describe(name: str, config: HuggingFaceConfig) -> OpenedFolder:
    """Return the architecture and the reference of a folder or a Hub name, or raise Unreadable."""
    folder, path = locate(name)
    with resident.lock:
        open_checkpoint = _open_adapter if model_folders.is_adapter(folder) else _open_whole_model
        model, kind, fields, warnings = open_checkpoint(folder, config)
        # A Trainer may keep the tokenizer above its checkpoints.
        places = [path, *([str(folder.parent)] if folder.name.startswith("checkpoint-") else [])]
        places += [fields["base"].path] if "base" in fields else []
        settings: dict[str, Any] = {"bytes": sum(map(os.path.getsize, model_folders.weight_files(folder)))}
        if model.main_input_name == "input_ids":
            place = settings["tokenizer"] = _place_with(model_folders.VOCABULARIES, places, config)
            settings["max_tokens"] = max(0, getattr(model.config, "max_position_embeddings", None) or 0)
            fields |= _text_fields(model) | {"has_tokenizer": bool(settings["tokenizer"])}
            blank = Inputs(
                [0], "input_ids", torch.ones(1, min(4, settings["max_tokens"] or 4), dtype=torch.int64)
            )
        elif model.main_input_name == "pixel_values":
            place = _place_with(model_folders.PROCESSOR_FILES, places, config)
            fields |= _image_fields(model, place, config)
            blank = Inputs([0], "pixel_values", torch.zeros(1, *fields["input_shape"]))
        else:
            raise Unreadable("other format", f"it reads {model.main_input_name}, and not texts or images")
        if place:
            settings["preprocessor"] = digest_of(model_folders.preprocessor_files(locate(place, False)[0]))
        if place and (config.tokenizer or ("base" in fields and place == fields["base"].path)):
            fields["shared_preprocessor"] = settings["preprocessor"]
        head = models.head_of(kind.model_class, model.config)
        outputs, widths = _sizes(model, head, blank)
    architecture = HuggingFaceArchitecture(
        model_class=kind.model_class,
        head=head,
        outputs=outputs,
        block_widths=widths,
        state=tuple(_shapes(model).items()),
        subtracts_base="base" in fields and config.subtract_base is not False,
        **fields,
    )
    reference = Reference(path=path, digest=digest_of(model_folders.model_files(folder)), settings=settings)
    return OpenedFolder(architecture, reference, tuple(warnings))


def _open_whole_model(folder: Path, config: HuggingFaceConfig) -> Checkpoint:
    kind = ModelKind(models.saved_class(models.read_config(folder)))
    model, absent = models.open_model(folder, kind)
    # Nothing that is read of a model without a head passes through its pooler.
    if lacking := [name for name in absent if model.base_model is not model or "pooler" not in name]:
        raise WrongTensors(f"it lacks {quoted(lacking)}, or has them in another shape")
    _check_finite(model.parameters())
    if not config.base:
        return Checkpoint(model, kind, {}, [])
    has_classes = "classes" in models.head_of(kind.model_class, model.config)
    vocabulary = _text_fields(model)["vocabulary"] if model.main_input_name == "input_ids" else 0
    kind = ModelKind(kind.model_class, model.config.num_labels if has_classes else 0, vocabulary)
    reference, (base, _) = _open_base(config.base, lambda base_config: kind)
    shapes, base_shapes = _shapes(model), _shapes(base)
    if differing := [name for name in shapes | base_shapes if shapes.get(name) != base_shapes.get(name)]:
        raise Unreadable("wrong base", f"it and {config.base} differ in {quoted(differing)}")
    pairs = [(model.get_parameter(name), base.get_parameter(name)) for name in shapes]
    changed = tuple(
        slot for slot, (own, original) in enumerate(pairs) if not own.equal(original.to(own.dtype))
    )
    matrices = [
        (own.flatten()[: 2**16], original.flatten()[: 2**16]) for own, original in pairs if own.ndim > 1
    ]
    cosines = [torch.cosine_similarity(own.float(), original.float(), 0) for own, original in matrices]
    warnings = []
    if torch.stack(cosines).median() < 0.2:
        warnings.append(f"weights that are unlike those of {config.base}, which may be the wrong base")
    return Checkpoint(model, kind, {"base": reference, "changed": changed}, warnings)


def _open_adapter(folder: Path, config: HuggingFaceConfig) -> Checkpoint:
    settings, tensors = adapters.read_adapter_settings(folder), adapters.read_adapter_tensors(folder)
    _check_finite(tensors.values())
    stated = str(settings.get("base_model_name_or_path") or "")
    if not config.base and not stated:
        raise Unreadable("wrong base", "the adapter names no base. Give the setting 'base'")
    name = config.base or _stated_base(folder, stated, settings.get("revision"))
    with models.refusing("its adapter"):
        reference, (base, absent) = _open_base(
            name, lambda base_config: adapters.kind_of_adapter(settings, tensors, base_config)
        )
        is_plain = is_plain_lora(settings, tensors, base)
    if not is_plain:
        try:
            adapters.with_adapter(base, folder)
        except Unreadable as error:
            raise Unreadable(error.reason, f"it does not fit the base {name}: {error.detail}") from None
    warnings = []
    if config.base and stated and Path(stated).name != Path(name.partition("@")[0]).name:
        warnings.append(f"adapters that name the base {stated}, and are run on {name}")
    if unsaved := [name for name in absent if name not in tensors and base.base_model is not base]:
        warnings.append(f"adapters for which {quoted(unsaved)} are zero, since they and their base lack them")
    changed = tuple(slot for slot, name in enumerate(_shapes(base)) if _changes(tensors, name, is_plain))
    fields = {"base": reference, "changed": changed, "adapter": "lora" if is_plain else "other"}
    return Checkpoint(base, ModelKind(type(base).__name__), fields, warnings)


def _changes(tensors: dict[str, Tensor], name: str, is_plain: bool) -> bool:
    """Return whether an adapter with these tensors may change the base's tensor `name`."""
    layer, _, part = name.rpartition(".")
    if not is_plain:
        return any(other.startswith(f"{layer}.") for other in tensors)
    names = [name, f"{layer}.base_layer.{part}", *([f"{layer}.lora_A.weight"] if part == "weight" else [])]
    return not tensors.keys().isdisjoint(names)


def _stated_base(adapter: Path, stated: str, revision: object) -> str:
    """Return an adapter's base, as a folder or else as a name on the Hub."""
    return str(model_folders.stated_base(adapter, stated) or (f"{stated}@{revision}" if revision else stated))


def _open_base(name: str, kind_for: Callable[[Any], ModelKind]) -> tuple[Reference, OpenedModel]:
    """Open the base as the kind that `kind_for` gives for its config."""
    try:
        folder, path = locate(name)
        config = models.read_config(folder)
        reference = Reference(path=path, digest=digest_of(model_folders.model_files(folder)))
        return reference, resident.base(reference, kind_for(config), CPU)
    except Unreadable as error:
        raise Unreadable(
            "wrong base", f"its base {name}: {error.detail}. The setting 'base' names one"
        ) from None


def _check_finite(tensors: Iterable[Tensor]) -> None:
    extremes = (torch.stack(tensor.aminmax()) for tensor in tensors if tensor.numel())
    if not all(pair.isfinite().all() for pair in extremes):
        raise NotFinite("some of its weights are NaN or infinite")


def _shapes(model: Any) -> dict[str, Shape]:
    return {name: tuple(tensor.shape) for name, tensor in model.named_parameters(remove_duplicate=False)}


def _place_with(files: tuple[str, ...], places: list[str], config: HuggingFaceConfig) -> str | None:
    """Return what the setting `tokenizer` names, or else the first of `places` with one of `files`."""
    if not config.tokenizer:
        return next((place for place in places if present(locate(place, False)[0], files)), None)
    try:
        folder, place = locate(config.tokenizer, with_weights=False)
    except Unreadable as error:
        raise Unreadable(
            "wrong settings",
            f"the tokenizer {config.tokenizer}: {error.detail}. The setting 'tokenizer' names one",
        ) from None
    if not present(folder, files):
        raise Unreadable("wrong settings", f"the tokenizer {config.tokenizer} has no {files[0]}")
    return place


def _text_fields(model: Any) -> dict[str, Any]:
    table = model.get_input_embeddings().weight
    scale = float(table[:: max(1, len(table) // 1024)].float().square().mean().sqrt())
    return {
        "input_shape": (SOFT_PROMPT_TOKENS,),
        "vocabulary": len(table),
        "embedding_width": table.shape[1],
        "embedding_scale": float(f"{scale:.1g}") or 1,  # rounded, so that fine-tunes share an architecture
    }


def _image_fields(model: Any, place: str | None, config: HuggingFaceConfig) -> dict[str, Any]:
    channels, side = getattr(model.config, "num_channels", 3), getattr(model.config, "image_size", 224)
    shape, processor = (channels, *((side, side) if isinstance(side, int) else side)), None
    if place:
        processor = preprocessors.processor_settings(locate(place, False)[0])
        with models.refusing("its image processor"):
            blank = Image.new("L" if channels == 1 else "RGB", (shape[2], shape[1]))
            shape = preprocessors.process(processor, [blank]).shape[1:]
    return {"input_shape": config.input_shape or shape, "image_processor": processor}


def _sizes(model: Any, head: Head, blank: Inputs) -> tuple[int, tuple[int, ...]]:
    """Return the model's number of outputs and its blocks' widths. A base runs once for all its adapters."""
    known = vars(model).setdefault("_hiddenprobe_sizes", {})
    if blank.values.shape not in known:
        with models.refusing("it fails on a blank input, and so"):
            output, blocks = respond(model, head, [blank])
        known[blank.values.shape] = output.shape[2], tuple(block.shape[2] for block in blocks)
    return known[blank.values.shape]
