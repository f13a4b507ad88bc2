"""Tokenizers, image processors and feature extractors, which turn a bank into a model's inputs."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers
from PIL import Image, ImageOps

from hiddenprobe.core.errors import InputError, describe_error
from hiddenprobe.networks.families.huggingface.architecture import HuggingFaceArchitecture
from hiddenprobe.networks.families.huggingface.hub import locate
from hiddenprobe.networks.families.huggingface.libraries import quietly, refusing
from hiddenprobe.networks.families.huggingface.probes import neutral_prompts
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.model_folders import (
    CONFIG,
    PROCESSOR_FILES,
    peek,
    preprocessor_files,
    transformer_of,
)
from hiddenprobe.networks.references import digest_of

MAX_IMAGE_BANK_BYTES = 2**30
MAX_KEPT = 16
TIMM_KEYS = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")


class Tokenised(NamedTuple):
    ids: list[list[int]]  # with the special tokens that the tokenizer adds, and without padding
    is_mostly_unknown: bool
    brings_start_token: bool  # whether any text began with its own, as those of a chat template do
    vocabulary: int


# By the tokenizer's files and the texts. Fine-tunes each carry a copy of one tokenizer.
_tokenised: dict[tuple[str, tuple[str, ...]], Tokenised] = {}


def checked_folder(place: str, digest: str | None) -> Path:
    """Return where a preprocessor is. `digest` is that of its files when the checkpoint was read."""
    folder = locate(place, with_weights=False)[0]
    if digest not in (None, digest_of(preprocessor_files(folder))):
        raise InputError(f"the tokenizer or processor in {place} has changed since the checkpoint was read.")
    return folder


def tokenise(folder: Path, texts: tuple[str, ...]) -> Tokenised:
    with refusing(f"the tokenizer in {folder}"):
        key = digest_of(preprocessor_files(folder)), texts
        if key not in _tokenised:
            if len(_tokenised) == MAX_KEPT:
                _tokenised.clear()
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                transformer_of(folder), trust_remote_code=False
            )
            _tokenised[key] = _tokenised_by(tokenizer, list(texts))
    return _tokenised[key]


def _tokenised_by(tokenizer: Any, texts: list[str]) -> Tokenised:
    marked, plain = (tokenizer(texts, add_special_tokens=adds)["input_ids"] for adds in (True, False))
    starts = {tokenizer.bos_token_id, tokenizer.cls_token_id}
    ids = [
        bare if bare and bare[0] in starts and whole[:2] == [bare[0]] * 2 else whole
        for whole, bare in zip(marked, plain, strict=True)
    ]
    tokens = [token for bare in plain for token in bare]
    # GPT-2's unknown token is its end of text, which a text may well spell out.
    spelled = sum(text.count(tokenizer.unk_token) for text in texts) if tokenizer.unk_token else 0
    unknown = tokens.count(tokenizer.unk_token_id) - spelled
    return Tokenised(ids, 2 * unknown > len(tokens) or not tokens, ids != marked, len(tokenizer))


def on_neutral_prompts(folder: Path) -> Tokenised | None:
    """Return None if the tokenizer cannot be opened. Why is told if the user gives it texts."""
    with suppress(InputError):
        return tokenise(folder, tuple(neutral_prompts()))
    return None


def feature_extractor(folder: Path) -> Any:
    with refusing("its feature extractor"):
        return transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)


def sound_features(extractor: Any, sounds: np.ndarray) -> np.ndarray:
    """Return what the model reads of (N, samples) sounds. Each goes through alone, as in a pipeline."""
    with refusing("its feature extractor"):
        features = [extractor(sound, sampling_rate=extractor.sampling_rate) for sound in sounds]
        return np.stack(
            [np.asarray(each[extractor.model_input_names[0]][0], np.float32) for each in features]
        )


def processor_settings(folder: Path) -> str:
    """Return the settings of a folder's image processor, from which `process` makes it again."""
    config = peek(folder / CONFIG)
    if "pretrained_cfg" in config:  # timm's. Without its classes, it is that of fine-tunes too.
        pictures = {key: value for key, value in config["pretrained_cfg"].items() if key in TIMM_KEYS}
        return json.dumps({"num_classes": 0, "pretrained_cfg": pictures}, sort_keys=True)
    with refusing("its image processor"):
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        return json.dumps(json.loads(processor.to_json_string()), sort_keys=True)


def process(settings: str, images: Iterable[Image.Image]) -> np.ndarray:
    """Return (N, channels, height, width) pixels."""
    with tempfile.TemporaryDirectory() as folder, quietly():
        name = CONFIG if "pretrained_cfg" in json.loads(settings) else PROCESSOR_FILES[0]
        (Path(folder) / name).write_text(settings)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        return np.stack([np.asarray(processor(image)["pixel_values"][0], np.float32) for image in images])


def image_bank(architecture: HuggingFaceArchitecture, files: Sequence[Path]) -> Bank:
    if architecture.modality != "images":
        raise InputError(f"{architecture.model_class} reads {architecture.modality}, and not images.")
    if not architecture.image_processor:
        raise InputError(
            "images need a processor, and the checkpoints have none in common. Name a folder that has one in "
            "the architecture's 'tokenizer', or give the pixels as a .npy file."
        )
    if 4 * len(files) * np.prod(architecture.input_shape) > MAX_IMAGE_BANK_BYTES:
        raise InputError(f"{len(files):,} images are over the limit of {MAX_IMAGE_BANK_BYTES >> 20} MiB.")
    mode = "L" if architecture.input_shape[0] == 1 else "RGB"
    try:
        return {"input": process(architecture.image_processor, (_open_image(file, mode) for file in files))}
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the processor makes no one shape of them ({describe_error(error)}).") from None


def _open_image(file: Path, mode: str) -> Image.Image:
    try:
        with Image.open(file) as image:
            return ImageOps.exif_transpose(image).convert(mode)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {file} ({describe_error(error)}).") from None
