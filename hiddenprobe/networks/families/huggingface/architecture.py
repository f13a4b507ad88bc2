"""What is recorded of a Hugging Face model, so that fits on its traces need not open it."""

from typing import Literal

from pydantic import PositiveInt

from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.references import Reference

# What a model gives: next tokens, masked tokens, classes for an input or for each token, or only its states.
Head = Literal["causal", "masked", "classes", "token classes", "none"]
ADAPTERS_AT_ONCE = 16
SOFT_PROMPT_TOKENS = 8


class HuggingFaceArchitecture(Architecture):
    """A model of the `transformers` library, or a PEFT adapter with its base."""

    family: Literal["huggingface"] = "huggingface"
    model_class: str
    head: Head
    block_widths: tuple[PositiveInt, ...]
    state: tuple[tuple[str, Shape], ...]  # of the whole model, even if an adapter holds only a part
    changed: tuple[int, ...] | None = None  # the indices in `state` of the tensors that are not the base's

    base: Reference | None = None
    subtracts_base: bool = False
    adapter: Literal["lora", "other"] | None = None  # plain LoRA runs in batches

    # Of a model that reads text.
    vocabulary: int = 0
    embedding_width: int = 0
    embedding_scale: float = 1  # about the root mean square of the token embeddings
    has_tokenizer: bool = False
    # Of a model that reads images: its processor's settings, as JSON.
    image_processor: str | None = None
    # A digest of its tokenizer's or processor's files, if those are its base's or the setting's.
    shared_preprocessor: str | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        return self.block_widths

    @property
    def layer_names(self) -> tuple[str, ...]:
        return tuple(f"blocks.{index}" for index in range(len(self.block_widths)))

    @property
    def subtracted_base(self) -> str | None:
        return self.base.digest if self.base and self.subtracts_base else None

    @property
    def input_encoding(self) -> tuple[int, bool, str | None]:
        return self.vocabulary, self.has_tokenizer, self.image_processor

    @property
    def changed_tensors(self) -> tuple[int, ...]:
        return super().changed_tensors if self.changed is None else self.changed

    def tensors(self) -> dict[str, Shape]:
        return dict(self.state)
