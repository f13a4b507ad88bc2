"""What a model reads: the facts that are recorded of that, and a bank as its inputs."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.networks import model_folders
from hiddenprobe.networks.architecture_table import grouped
from hiddenprobe.networks.families.huggingface import heads, preprocessors
from hiddenprobe.networks.families.huggingface.architecture import SOFT_PROMPT_TOKENS, HuggingFaceArchitecture
from hiddenprobe.networks.families.huggingface.config import HuggingFaceConfig
from hiddenprobe.networks.families.huggingface.hub import locate
from hiddenprobe.networks.families.huggingface.libraries import refusing
from hiddenprobe.networks.families.huggingface.probes import NO_TOKENIZER, SOUND_SECONDS, texts_of
from hiddenprobe.networks.families.huggingface.responses import Inputs
from hiddenprobe.networks.references import Reference

SOUND_ARGUMENTS = ("input_values", "input_features")
USUAL_SAMPLING_RATE = 16_000


class InputFacts(NamedTuple):
    fields: dict[str, Any]  # of the architecture
    blank: Tensor  # an input to try the model on
    preprocessor: str | None  # where its tokenizer, image processor or feature extractor is
    max_tokens: int = 0


def input_facts(model: Any, places: list[str], config: HuggingFaceConfig) -> InputFacts:
    """Describe a model's input. Its preprocessor is looked for in each of `places` in turn."""
    argument = heads.main_argument(model)
    with refusing("its input"):
        if argument == "input_ids":
            return _text_facts(model, tokenizer_place(places, config))
        place = _place_with(model_folders.PROCESSOR_FILES, places, config)
        if argument == "pixel_values":
            is_timm = model.config.model_type == "timm_wrapper"  # whose config is its processor too
            own = _place_with([model_folders.CONFIG], places, config) if is_timm and not place else None
            return _image_facts(model.config, place, own, config)
        if argument in SOUND_ARGUMENTS:
            return _sound_facts(model.config, place, config)
    raise Unreadable("other format", f"it reads {argument}, and not texts, images or sounds")


def tokenizer_place(places: list[str], config: HuggingFaceConfig) -> str | None:
    """A tokenizer of bytes has no vocabulary, but one that has is preferred."""
    if config.tokenizer:
        return _place_with((*model_folders.VOCABULARIES, model_folders.TOKENIZER_CONFIG), places, config)
    place = _place_with(model_folders.VOCABULARIES, places, config)
    return place or _place_with([model_folders.TOKENIZER_CONFIG], places, config)


def _place_with(files: Any, places: list[str], config: HuggingFaceConfig) -> str | None:
    """Return what the setting `tokenizer` names, or else the first of `places` with one of `files`."""

    def has_any(folder: Path) -> bool:
        return bool(model_folders.present(model_folders.transformer_of(folder), files))

    if not config.tokenizer:
        return next((place for place in places if has_any(locate(place, with_weights=False)[0])), None)
    try:
        folder, place = locate(config.tokenizer, with_weights=False)
    except Unreadable as error:
        raise Unreadable(
            "wrong settings",
            f"the tokenizer {config.tokenizer}: {error.detail}. The setting 'tokenizer' names one",
        ) from None
    if not has_any(folder):
        raise Unreadable("wrong settings", f"the tokenizer {config.tokenizer} has no {files[0]}")
    return place


def _text_facts(model: Any, place: str | None) -> InputFacts:
    embed, config = model.get_input_embeddings(), model.config.get_text_config()
    vocabulary = len(embed.weight)
    # Some models, such as Gemma, scale the table's rows before they use them.
    sample = embed(torch.arange(0, vocabulary, max(1, vocabulary // 1024))).float()
    tokenised = preprocessors.on_neutral_prompts(locate(place, with_weights=False)[0]) if place else None
    fields = {
        "input_shape": (SOFT_PROMPT_TOKENS,),
        "vocabulary": vocabulary,
        "embedding_width": sample.shape[-1],
        # Rounded, so that fine-tunes share an architecture.
        "embedding_scale": float(f"{sample.square().mean().sqrt():.1g}") or 1,
        "has_tokenizer": bool(place),
        "knows_prompts": not place or (tokenised is not None and not tokenised.is_mostly_unknown),
    }
    longest = max(0, getattr(config, "max_position_embeddings", None) or 0)
    for name, layer in model.named_modules():  # RoBERTa counts positions from after its padding token
        if name.endswith("position_embeddings") and isinstance(layer, nn.Embedding) and layer.padding_idx:
            longest = layer.num_embeddings - layer.padding_idx - 1
    blank, class_name = [1] * 4, type(model).__name__
    if model.config.is_encoder_decoder and heads.head_of(class_name, model.config) == "classes":
        fields["end_token"] = model.config.eos_token_id
        blank = [int(fields["end_token"] == 0)] * 3 + [fields["end_token"]]
    return InputFacts(fields, torch.tensor([blank[-longest:]]), place, longest)


def _image_facts(
    model_config: Any, place: str | None, own: str | None, config: HuggingFaceConfig
) -> InputFacts:
    parts = (getattr(model_config, name, None) for name in ("vision_config", "encoder"))
    vision = next(filter(None, parts), model_config)
    channels, side = getattr(vision, "num_channels", 3), getattr(vision, "image_size", None) or 224
    shape, processor = (channels, *((side, side) if isinstance(side, int) else side)), None
    if own:
        shape = tuple(model_config.pretrained_cfg.get("input_size", shape))
    if source := place or own:
        processor = preprocessors.processor_settings(locate(source, with_weights=False)[0])
        blank = Image.new("L" if shape[0] == 1 else "RGB", (shape[2], shape[1]))
        shape = preprocessors.process(processor, [blank]).shape[1:]
    shape = config.input_shape or shape
    return InputFacts({"input_shape": shape, "image_processor": processor}, torch.zeros(1, *shape), place)


def _sound_facts(model_config: Any, place: str | None, config: HuggingFaceConfig) -> InputFacts:
    if place:
        extractor = preprocessors.feature_extractor(locate(place, with_weights=False)[0])
        rate = extractor.sampling_rate
        blank = torch.from_numpy(preprocessors.sound_features(extractor, np.zeros((1, rate), np.float32)))
        return InputFacts({"input_shape": (SOUND_SECONDS * rate,), "sampling_rate": rate}, blank, place)
    if hasattr(model_config, "conv_stride") and not config.input_shape:  # it reads waveforms as they are
        fields = {"input_shape": (SOUND_SECONDS * USUAL_SAMPLING_RATE,), "sampling_rate": USUAL_SAMPLING_RATE}
        return InputFacts(fields, torch.zeros(1, USUAL_SAMPLING_RATE), None)
    shape = config.input_shape
    if not shape and model_config.model_type == "whisper":
        shape = (model_config.num_mel_bins, 2 * model_config.max_source_positions)
    if not shape:
        raise Unreadable(
            "wrong settings",
            "it has no feature extractor. Name a folder with one in the setting 'tokenizer', or give the "
            "features' 'input_shape'",
        )
    return InputFacts({"input_shape": shape}, torch.zeros(1, *shape), None)


def model_inputs(
    architecture: HuggingFaceArchitecture, reference: Reference, route: str, probes: Tensor
) -> list[Inputs]:
    """Return the probes as this model reads them, in groups of one length."""
    rows = list(range(len(probes)))
    if route == "embeddings" and probes.shape[2] != architecture.embedding_width:
        raise InputError(
            f"{reference.path} has embeddings of width {architecture.embedding_width}, and the soft "
            f"prompts {probes.shape[2]}. For models of several widths, use a cached method."
        )
    if route == "sounds" and reference.settings.get("tokenizer"):
        extractor = preprocessors.feature_extractor(_preprocessor_of(reference))
        features = preprocessors.sound_features(extractor, probes.cpu().numpy())
        return [Inputs(rows, torch.from_numpy(features).to(probes.device))]
    if route not in ("text", "token_ids"):
        return [Inputs(rows, probes, are_embeddings=route == "embeddings")]
    ids = token_ids(architecture, reference, route, probes.cpu().numpy())
    return [
        Inputs(rows, torch.tensor([ids[row] for row in rows], device=probes.device))
        for rows in grouped(rows, lambda row: len(ids[row])).values()
    ]


def token_ids(
    architecture: HuggingFaceArchitecture, reference: Reference, route: str, probes: np.ndarray
) -> list[list[int]]:
    if route == "token_ids":
        ids = [row[row >= 0].tolist() for row in probes]
    else:
        tokenised = tokenised_for(architecture, reference, probes)
        if tokenised.is_mostly_unknown and architecture.rules > 1:
            raise InputError(
                f"{reference.path}: most of the probes' tokens are unknown to its tokenizer, so the probes "
                "would differ in little but length. Give texts in its own vocabulary, or token ids."
            )
        ids = tokenised.ids
    longest = reference.settings.get("max_tokens") or np.inf
    for number, probe in enumerate(ids, 1):
        if not 0 < len(probe) <= longest:
            raise InputError(
                f"probe {number} has {len(probe):,} tokens, and {reference.path} takes 1 to {longest:,}."
            )
        if max(probe) >= architecture.vocabulary:
            raise InputError(
                f"probe {number} has the id {max(probe)}, but {reference.path} has "
                f"{architecture.vocabulary:,} tokens. Is the tokenizer its own?"
            )
    return ids


def tokenised_for(
    architecture: HuggingFaceArchitecture, reference: Reference, probes: np.ndarray
) -> preprocessors.Tokenised:
    settings, texts = reference.settings, texts_of(probes)
    if not settings.get("tokenizer"):
        raise InputError(f"{reference.path}: {NO_TOKENIZER}.")
    if architecture.head == "sentence":
        texts = tuple(settings["prompt"] + text for text in texts)
        texts = tuple(map(str.lower, texts)) if settings["lowers_case"] else texts
    return preprocessors.tokenise(_preprocessor_of(reference), texts)


def _preprocessor_of(reference: Reference) -> Path:
    return preprocessors.checked_folder(
        reference.settings["tokenizer"], reference.settings.get("preprocessor")
    )
