"""Banks for models that read text.

The route "text" holds UTF-8 bytes followed by zeros, so that each model reads it with its own tokenizer.
The route "token_ids" holds ids followed by -1, and "embeddings" holds soft prompts.
"""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.families.huggingface.architecture import SOFT_PROMPT_TOKENS, HuggingFaceArchitecture
from hiddenprobe.networks.family import Bank

MAX_TEXT_BYTES = 2**14  # of one probe
NO_TOKENIZER = (
    "texts need a tokenizer, and none is saved with the checkpoint or its base. Name one in the "
    "architecture's 'tokenizer', or give token ids as probes"
)


def neutral_prompts() -> list[str]:
    return (files(__package__) / "prompts.txt").read_text("utf-8").splitlines()


def default_bank(architecture: HuggingFaceArchitecture, count: int, rng: np.random.Generator) -> Bank:
    """Draw from the neutral prompts, or draw token ids if there is no tokenizer."""
    if not architecture.has_tokenizer:
        return {"token_ids": rng.integers(architecture.vocabulary, size=(count, SOFT_PROMPT_TOKENS))}
    prompts = neutral_prompts()
    return text_bank(architecture, [prompts[row] for row in sorted(rng.permutation(len(prompts))[:count])])


def text_bank(architecture: HuggingFaceArchitecture, texts: Sequence[str] | None) -> Bank:
    if not architecture.vocabulary:
        raise InputError(f"{architecture.model_class} reads images, and not texts.")
    if not architecture.has_tokenizer:
        raise InputError(f"{NO_TOKENIZER}.")
    encoded = [text.encode(errors="backslashreplace") for text in texts or neutral_prompts()]
    for number, text in enumerate(encoded, 1):
        if not 0 < len(text) <= MAX_TEXT_BYTES or b"\0" in text:
            raise InputError(f"text {number} must have 1 to {MAX_TEXT_BYTES:,} bytes, and no NUL among them.")
    return {"text": np.array(encoded).view(np.uint8).reshape(len(encoded), -1)}


def texts_of(route: np.ndarray) -> tuple[str, ...]:
    return tuple(row.tobytes().rstrip(b"\0").decode() for row in route)


def token_bank(architecture: HuggingFaceArchitecture, array: np.ndarray) -> Bank:
    """Take (N, tokens) ids, in which a negative one is padding, or (N, tokens, width) soft prompts."""
    if array.ndim == 3 and array.shape[2] == architecture.embedding_width:
        return {"embeddings": array.astype(np.float32)}
    if array.ndim != 2 or (array != array.round()).any():
        raise InputError(
            f"it is {array.dtype} of shape {array.shape}, but these networks take token ids as (N, tokens), "
            f"or soft prompts as (N, tokens, {architecture.embedding_width})."
        )
    if array.max() >= architecture.vocabulary:
        raise InputError(
            f"it has the id {int(array.max())}, but there are {architecture.vocabulary:,} tokens."
        )
    if (array < 0).all(1).any():
        raise InputError(f"probe {int((array < 0).all(1).argmax()) + 1} is nothing but padding.")
    padding_last = np.argsort(array < 0, 1, kind="stable")
    return {"token_ids": np.take_along_axis(array.astype(np.int64).clip(min=-1), padding_last, 1)}
