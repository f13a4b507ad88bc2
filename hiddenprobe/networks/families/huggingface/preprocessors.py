"""Tokenizers and image processors, which turn a bank into a model's inputs."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import transformers
from PIL import Image, ImageOps

from hiddenprobe.core.errors import InputError, Unreadable, describe_error
from hiddenprobe.networks.families.huggingface.architecture import HuggingFaceArchitecture
from hiddenprobe.networks.families.huggingface.models import quietly, refusing
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.model_folders import PROCESSOR_FILES, locate, preprocessor_files
from hiddenprobe.networks.references import digest_of

MAX_IMAGE_BANK_BYTES = 2**30
MAX_KEPT_TOKENISATIONS = 16
# By the tokenizer's files and the texts. Fine-tunes each carry a copy of one tokenizer.
_token_ids: dict[tuple[str, tuple[str, ...]], list[list[int]]] = {}


def token_ids(tokenizer: str, texts: tuple[str, ...], digest: str | None = None) -> list[list[int]]:
    """Return each text's ids, with the special tokens that the tokenizer adds and without padding.

    `digest` is that of the tokenizer's files when the checkpoint was read.
    """
    try:
        folder = locate(tokenizer, with_weights=False)[0]
        with refusing("its tokenizer"):
            key = digest_of(preprocessor_files(folder)), texts
            if digest not in (None, key[0]):
                raise InputError(f"the tokenizer in {tokenizer} has changed since the checkpoint was read.")
            if key not in _token_ids:
                if len(_token_ids) == MAX_KEPT_TOKENISATIONS:
                    _token_ids.clear()
                loaded = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
                _token_ids[key] = loaded(list(texts))["input_ids"]
    except Unreadable as error:
        raise InputError(f"{tokenizer}: {error.detail}.") from None
    return _token_ids[key]


def processor_settings(folder: Path) -> str:
    """Return the settings of a folder's image processor, from which `process` makes it again."""
    with refusing("its image processor"):
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        return json.dumps(json.loads(processor.to_json_string()), sort_keys=True)


def process(settings: str, images: Iterable[Image.Image]) -> np.ndarray:
    """Return (N, channels, height, width) pixels."""
    with tempfile.TemporaryDirectory() as folder, quietly():
        (Path(folder) / PROCESSOR_FILES[0]).write_text(settings)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        return np.stack([np.asarray(processor(image)["pixel_values"][0], np.float32) for image in images])


def image_bank(architecture: HuggingFaceArchitecture, files: Sequence[Path]) -> Bank:
    if architecture.vocabulary:
        raise InputError(f"{architecture.model_class} reads texts, and not images.")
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
