"""Open a folder as a frozen `transformers` model, at its own precision and without running its code."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from transformers.models.auto import modeling_auto

from hiddenprobe.core.errors import (
    Corrupt,
    InputError,
    Unreadable,
    WrongTensors,
    describe_error,
    is_out_of_memory,
)
from hiddenprobe.networks.families.huggingface.architecture import Head
from hiddenprobe.networks.model_folders import CONFIG, is_adapter, locate, model_files, weight_files
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.state_dicts import quoted

MAX_CONFIG_BYTES = 16 * 2**20
# The names of each head's classes, by model type.
CLASSES: list[tuple[Head, Any]] = [
    ("masked", modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
    ("causal", modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
    ("classes", modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES),
    ("classes", modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES),
    ("token classes", modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES),
    ("none", modeling_auto.MODEL_MAPPING_NAMES),
]


class ModelKind(NamedTuple):
    """What a folder is opened as. A base is given the head and the vocabulary of its fine-tunes."""

    model_class: str
    classes: int = 0  # or 0 for as many as the folder's config has
    vocabulary: int = 0  # likewise


class OpenedModel(NamedTuple):
    model: Any
    absent: list[str]  # the tensors of a head that the folder does not hold. They are zero.


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the libraries' progress bars and advice, which would be repeated for every checkpoint."""
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    with warnings.catch_warnings(action="ignore"):
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if has_bars:
                logging.enable_progress_bar()


@contextmanager
def refusing(subject: str) -> Iterator[None]:
    """Turn whatever the libraries raise for a bad folder into Unreadable. The caller's seed is left alone."""
    try:
        with quietly(), torch.random.fork_rng([]), torch.inference_mode(False), torch.no_grad():
            yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if "Weights only load failed" in str(error):
            raise Unreadable(
                "unsafe", "its .bin file holds more than tensors, and is not unpickled"
            ) from None
        raise Unreadable("unreadable", f"{subject} cannot be opened ({describe_error(error)})") from None


def read_settings(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is over the limit of {MAX_CONFIG_BYTES >> 20} MiB")
        settings = json.loads(file.read_bytes())
    except FileNotFoundError:
        raise Unreadable("unreadable", f"it has no {file.name}, as `save_pretrained` writes") from None
    except (OSError, ValueError, RecursionError) as error:
        raise Corrupt(f"its {file.name} cannot be read ({describe_error(error)})") from None
    if not isinstance(settings, dict):
        raise Corrupt(f"its {file.name} holds no settings")
    return settings


def read_config(folder: Path) -> Any:
    """Return the config of a whole model that the installed `transformers` can run by itself."""
    if is_adapter(folder):
        raise Unreadable("wrong settings", "it is an adapter, and not a whole model")
    settings = read_settings(folder / CONFIG)
    model_type = str(settings.get("model_type"))
    if model_type not in transformers.CONFIG_MAPPING:
        advice = "It needs remote code, which is never run" if "auto_map" in settings else "Upgrade it"
        raise Unreadable(
            "other format", f"transformers does not know the model type {model_type!a}. {advice}"
        )
    if settings.get("quantization_config"):
        raise Unreadable("other format", "it is quantised. Give the model as it was before that")
    with refusing(f"its {CONFIG}"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.is_encoder_decoder:
        raise Unreadable("other format", f"{model_type} has an encoder and a decoder, which are not run here")
    return config


def head_of(model_class: str, config: Any) -> Head:
    for head, classes in CLASSES:
        names = classes.get(config.model_type, ())
        if model_class in ((names,) if isinstance(names, str) else names):
            return head
    raise Unreadable(
        "other format",
        f"{model_class!a} is no language model, classifier or bare model of {config.model_type}",
    )


def saved_class(config: Any) -> str:
    """Return the name of the class that wrote a folder, or else that of the model without a head."""
    names = config.architectures or modeling_auto.MODEL_MAPPING_NAMES.get(config.model_type, "")
    return names if isinstance(names, str) else str(names[0])


def folder_of(reference: Reference) -> Path:
    """Return a checkpoint's folder, after checking that its files are those that were described."""
    folder = Path(reference.path)
    if not folder.is_absolute():
        folder = locate(reference.path)[0]
    reference.check_unchanged(model_files(folder) if folder.is_dir() else [])
    return folder


def open_model(folder: Path, kind: ModelKind) -> OpenedModel:
    """Open a whole model on the CPU. Only the tensors of a head may be absent from the folder."""
    config = read_config(folder)
    head_of(kind.model_class, config)  # so that only a model's class is ever looked up
    if not weight_files(folder):
        raise Unreadable("unreadable", "it has no weights, such as model.safetensors")
    if kind.classes and kind.classes != config.num_labels:
        config.num_labels = kind.classes
    config.output_attentions, config.use_cache, config.return_dict = False, False, True
    with refusing("it"):
        model, report = getattr(transformers, kind.model_class).from_pretrained(
            folder,
            config=config,
            dtype="auto",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            # A config may name kernels on the Hub, which are code.
            attn_implementation=None,
            experts_implementation=None,
            use_kernels=False,
            trust_remote_code=False,
            weights_only=True,
        )
        absent = sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])})
        state = model.state_dict()
        body = {tensor.data_ptr() for tensor in model.base_model.state_dict().values()}
        if lacking := [name for name in absent if state[name].data_ptr() in body and "pooler" not in name]:
            raise WrongTensors(f"it lacks {quoted(lacking)}, or has them in another shape")
        # Another task's head may be left over, but a further block means that the config is wrong.
        kinds = {re.sub(r"\d+", "0", name) for name in state}
        if surplus := sorted(
            name for name in report["unexpected_keys"] if re.sub(r"\d+", "0", name) in kinds
        ):
            raise WrongTensors(f"its {CONFIG} has no place for {quoted(surplus)}")
        for name in absent:
            state[name].zero_()
        if kind.vocabulary:
            _resize_vocabulary(model, kind.vocabulary)
    # A classifier finds the last token by this id. No input here is padded.
    if getattr(model.config, "pad_token_id", 0) is None:
        model.config.pad_token_id = -1
    return OpenedModel(model.eval().requires_grad_(False), absent)


def _resize_vocabulary(model: Any, vocabulary: int) -> None:
    """Give the model room for the tokens that a fine-tune added. Their rows are zero."""
    before = model.get_input_embeddings().weight.shape[0]
    if vocabulary != before:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
        for layer in filter(None, (model.get_input_embeddings(), model.get_output_embeddings())):
            layer.weight[before:] = 0
