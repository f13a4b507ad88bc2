"""Banks for models that read texts or sounds.

The route "text" holds UTF-8 bytes followed by zeros, so that each model reads it with its own tokenizer.
The route "token_ids" holds ids followed by -1, "embeddings" holds soft prompts, and "sounds" waveforms.
"""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.families.huggingface.architecture import SOFT_PROMPT_TOKENS, HuggingFaceArchitecture
from hiddenprobe.networks.family import Bank

MAX_TEXT_BYTES = 2**14  # of one probe
MAX_SOUNDS, SOUND_SECONDS = 32, 2  # of a default bank
NO_TOKENIZER = (
    "texts need a tokenizer, and none is saved with the checkpoint or its base. Name one in the "
    "architecture's 'tokenizer', or give token ids as probes"
)


def neutral_prompts() -> list[str]:
    return (files(__package__) / "prompts.txt").read_text("utf-8").splitlines()


def default_bank(architecture: HuggingFaceArchitecture, count: int, rng: np.random.Generator) -> Bank:
    """Draw sounds, neutral prompts, or token ids if no tokenizer knows the prompts' words."""
    if rate := architecture.sampling_rate:
        return {"sounds": np.stack([_sound(rate, rng) for _ in range(min(count, MAX_SOUNDS))])}
    if not architecture.has_tokenizer or not architecture.knows_prompts:
        ids = rng.integers(architecture.vocabulary, size=(count, SOFT_PROMPT_TOKENS))
        if (end := architecture.end_token) is not None:
            ids[ids == end], ids[:, -1] = (end + 1) % architecture.vocabulary, end
        return {"token_ids": ids}
    prompts = neutral_prompts()
    return text_bank(architecture, [prompts[row] for row in sorted(rng.permutation(len(prompts))[:count])])


def _sound(rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return something like speech: syllables of a gliding voice with three formants, among some hiss."""
    times = np.arange(SOUND_SECONDS * rate) / rate

    def wandering(lowest: float, highest: float, changes: int) -> np.ndarray:
        return np.interp(times, np.linspace(0, SOUND_SECONDS, changes), rng.uniform(lowest, highest, changes))

    syllables = int(rng.integers(4, 12))
    pitch = rng.uniform(90, 240) * wandering(0.8, 1.2, 4)
    formants = [wandering(*hertz, syllables) for hertz in ((300, 900), (900, 2300), (2300, 3200))]
    phase, voice = 2 * np.pi * np.cumsum(pitch) / rate, np.zeros(len(times))
    for harmonic in range(1, int(min(4000, rate / 2) / pitch.max()) + 1):
        resonance = sum(1 / (1 + ((harmonic * pitch - formant) / 90) ** 2) for formant in formants)
        voice += resonance * np.sin(harmonic * phase) / harmonic**0.5
    hiss = rng.normal(size=len(times)) * (0.003 + wandering(-0.3, 0.15, 2 * syllables).clip(min=0))
    sound = voice * wandering(-0.3, 1, 2 * syllables).clip(min=0) + hiss
    return (rng.uniform(0.1, 0.9) * sound / np.abs(sound).max()).astype(np.float32)


def sound_bank(architecture: HuggingFaceArchitecture, array: np.ndarray) -> Bank:
    if array.ndim != 2 or array.dtype.kind != "f":
        raise InputError(
            f"it is {array.dtype} of shape {array.shape}, but these networks take sounds as (N, samples) "
            f"numbers in [-1, 1], at {architecture.sampling_rate:,} samples a second."
        )
    return {"sounds": array}


def text_bank(architecture: HuggingFaceArchitecture, texts: Sequence[str] | None) -> Bank:
    if not architecture.vocabulary:
        raise InputError(f"{architecture.model_class} reads {architecture.modality}, and not texts.")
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
