"""Open a folder as a frozen `transformers` model, in its own type and without running its code."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from hiddenprobe.core.errors import Unreadable, WrongTensors
from hiddenprobe.networks import model_folders, other_formats
from hiddenprobe.networks.families.huggingface import adapters, heads
from hiddenprobe.networks.families.huggingface.libraries import read_settings, refusing
from hiddenprobe.networks.model_folders import CONFIG
from hiddenprobe.networks.shard_index import is_index, read_index
from hiddenprobe.networks.state_dicts import quoted

# Tensors of a model's body that a folder may lack: only a head, or only training, reads them.
OPTIONAL = re.compile("pooler|masked_spec_embed|mask_token|num_batches_tracked")
WRAPPERS = r"^(?:module\.|_orig_mod\.)+|_orig_mod\."  # which DDP and `torch.compile` put into names


class ModelKind(NamedTuple):
    """What a folder is opened as. A base is given the head and the vocabulary of its fine-tunes."""

    model_class: str
    classes: int = 0  # or 0 for as many as the folder's config has
    vocabulary: int = 0  # likewise


class OpenedModel(NamedTuple):
    model: Any
    absent: list[str]  # the tensors of a head that the folder does not hold. They are zero.


def read_config(folder: Path) -> Any:
    """Return the config of a whole model that the installed `transformers` can run by itself."""
    folder = model_folders.transformer_of(folder)
    if model_folders.is_adapter(folder):
        raise Unreadable("wrong settings", "it is an adapter, and not a whole model")
    if not model_folders.model_weights(folder) and (other := other_formats.format_at(folder)):
        raise Unreadable("other format", f"it is {other}")
    settings = read_settings(folder / CONFIG)
    model_type = settings.get("model_type", "timm_wrapper" if "pretrained_cfg" in settings else None)
    if model_type is None:
        raise Unreadable(
            "other format",
            f"its {CONFIG} has no 'model_type', so transformers did not write it. For a model of your own, "
            "use the family module",
        )
    if str(model_type) not in transformers.CONFIG_MAPPING:
        advice = "It needs remote code, which is never run" if "auto_map" in settings else "Upgrade it"
        raise Unreadable(
            "other format", f"transformers does not know the model type {model_type!a}. {advice}"
        )
    _refuse_quantised(settings)
    if model_type == "timm_wrapper":
        _check_timm(settings)
    with refusing(f"its {CONFIG}"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if model_type == "timm_wrapper" and config.model_args:  # transformers passes this one itself
            config.model_args.pop("num_classes", None)
    return config


def _refuse_quantised(settings: dict[str, Any]) -> None:
    if "quantization" in settings:
        raise Unreadable("other format", f"it is quantised, and {other_formats.MLX}")
    for part in (settings, settings.get("text_config")):
        if isinstance(part, dict) and (scheme := part.get("quantization_config")):
            method = scheme.get("quant_method") if isinstance(scheme, dict) else None
            raise Unreadable(
                "other format",
                f"it is quantised{f' by {method!s:.40}' if method else ''}. Give the model as it was before "
                "that, or open it with transformers, and call `dequantize` and `save_pretrained`",
            )


def _check_timm(settings: dict[str, Any]) -> None:
    if not find_spec("timm"):
        raise Unreadable(
            "other format",
            "it is a timm model, which needs that package: pip install timm. Or run it with the family "
            "module",
        )
    loads_more = re.search("checkpoint_path|pretrained", str(settings.get("model_args")))
    if loads_more or ":" in str(settings.get("architecture")):
        raise Unreadable("unsafe", f"its {CONFIG} names further files for timm to load")


def vocabulary_of(model: Any) -> int:
    """Return the number of tokens that the model reads, or 0 if it reads no text."""
    return len(model.get_input_embeddings().weight) if heads.main_argument(model) == "input_ids" else 0


def open_model(folder: Path, kind: ModelKind) -> OpenedModel:
    """Open a whole model on the CPU. Only the tensors of a head may be absent from the folder."""
    config, folder = read_config(folder), model_folders.transformer_of(folder)
    model_class, weights = heads.model_class(kind.model_class), model_folders.model_weights(folder)
    if not model_class:
        raise Unreadable("other format", f"transformers has no model {kind.model_class!a}")
    if not weights:
        raise Unreadable("unreadable", "it has no weights, such as model.safetensors")
    if is_index(weights[0]):
        read_index(weights[0])  # which refuses shards outside the folder
    if kind.classes and kind.classes != config.num_labels:
        config.num_labels = kind.classes
    config.output_attentions, config.use_cache, config.return_dict = False, False, True
    with refusing("it"), _without_adapter(folder) as plain_folder:
        model, report = model_class.from_pretrained(
            plain_folder,
            config=config,
            dtype="auto",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            key_mapping={WRAPPERS: ""},
            # A config may name kernels on the Hub, which are code.
            attn_implementation=None,
            experts_implementation=None,
            use_kernels=False,
            trust_remote_code=False,
            weights_only=True,
        )
        absent, state = _absent_tensors(model, report, kind), model.state_dict()
        for name in absent:
            state[name].zero_()
        if model_folders.has_adapter(folder):  # transformers applies it, whatever base it names
            model = adapters.merged(model, folder)
        if kind.vocabulary:
            _resize_vocabulary(model, kind.vocabulary)
        _speed_up(model)
    # A classifier finds the last token by this id. No input here is padded.
    for part in (model.config, model.config.get_text_config()):
        if getattr(part, "pad_token_id", 0) is None and not config.is_encoder_decoder:
            part.pad_token_id = -1
    return OpenedModel(model.eval().requires_grad_(False), absent)


@contextmanager
def _without_adapter(folder: Path) -> Iterator[Path]:
    """Yield a folder with the model alone, so that its adapter is checked as any other is."""
    if not model_folders.has_adapter(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        for file in (folder / CONFIG, *model_folders.model_weights(folder)):
            link = Path(temporary) / file.relative_to(folder)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
        yield Path(temporary)


def _absent_tensors(model: Any, report: dict[str, Any], kind: ModelKind) -> list[str]:
    """Return the tensors that were not loaded, or raise if the folder does not fit its config."""
    if any(0 in saved_shape for _, saved_shape, _ in report["mismatched_keys"]):
        raise WrongTensors(f"it has no weights. {other_formats.EMPTIED}")
    mismatched, state = {name for name, *_ in report["mismatched_keys"]}, model.state_dict()
    absent = sorted({*report["missing_keys"], *mismatched})
    body = {tensor.data_ptr() for tensor in model.base_model.state_dict().values()}
    # timm keeps its classifier within the body.
    of_new_classes = {name for name in mismatched if state[name].shape[:1] == (kind.classes,)}
    in_body = [name for name in absent if state[name].data_ptr() in body and name not in of_new_classes]
    if lacking := [name for name in in_body if not OPTIONAL.search(name)]:
        raise WrongTensors(f"it lacks {quoted(lacking)}, or has them in another shape")
    # Another task's head may be left over, but a further block means that the config is wrong.
    kinds = {re.sub(r"\d+", "0", name) for name in state}
    if surplus := sorted(name for name in report["unexpected_keys"] if re.sub(r"\d+", "0", name) in kinds):
        raise WrongTensors(f"its {CONFIG} has no place for {quoted(surplus)}")
    return absent


def _resize_vocabulary(model: Any, vocabulary: int) -> None:
    """Give the model room for the tokens that a fine-tune added.

    Each gets the mean of the other rows, around which transformers draws new ones.
    """
    before = vocabulary_of(model)
    if vocabulary != before:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
        for layer in filter(None, (model.get_input_embeddings(), model.get_output_embeddings())):
            for tensor in layer.parameters():
                tensor[before:] = tensor[:before].mean(0)


def _speed_up(model: nn.Module) -> None:
    """Give GPT-2 and its kin the same GELU in one operation, and matrices in the layout of `nn.Linear`."""
    for layer in list(model.modules()):
        if isinstance(layer, Conv1D):
            layer.weight.data = layer.weight.data.T.contiguous().T
        for name, child in layer.named_children():
            if type(child) is NewGELUActivation:
                setattr(layer, name, nn.GELU("tanh"))


def is_half_precision(model: nn.Module) -> bool:
    return any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in model.parameters())
