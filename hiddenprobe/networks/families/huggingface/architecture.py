"""What is recorded of a Hugging Face model, so that fits on its traces need not open it."""

from typing import Literal

from pydantic import PositiveInt

from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.references import Reference

# What a model gives. `responses.py` has how each becomes an output of a fixed size.
Head = Literal[
    "causal",  # the next token
    "masked",  # any token
    "seq2seq",  # a decoder's tokens
    "classes",  # of the whole input
    "token classes",
    "span",  # where an answer starts and ends
    "choice",  # a score for each of several texts
    "sentence",  # whatever the modules of sentence-transformers make
    "other",  # such as boxes, masks or letters
    "none",  # only its states
]
ADAPTERS_AT_ONCE = 16
SOFT_PROMPT_TOKENS = 8


class HuggingFaceArchitecture(Architecture):
    """A model of the `transformers` library, or a PEFT adapter with its base."""

    family: Literal["huggingface"] = "huggingface"
    rules: int = 2  # 1 is a network as it was observed before sentence modules were read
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
    end_token: int | None = None  # if each input must have exactly one, as for BART's and T5's classifiers
    takes_soft_prompts: bool = True
    has_tokenizer: bool = False
    knows_prompts: bool = True  # whether that has tokens for most of the built-in prompts
    # Of a model that reads images: its processor's settings, as JSON.
    image_processor: str | None = None
    # Of a model that reads sounds: the samples in a second.
    sampling_rate: int = 0
    # A digest of its tokenizer's or processor's files, if those are its base's or the setting's.
    shared_preprocessor: str | None = None

    @property
    def modality(self) -> Literal["texts", "sounds", "images"]:
        """What it reads. Spectrograms count as images, if they come without the means to make them."""
        return "texts" if self.vocabulary else "sounds" if self.sampling_rate else "images"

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
    def predicts(self) -> Literal["likelihoods", "values"] | None:
        if self.head == "causal" and self.vocabulary:
            return "likelihoods"
        return None if self.head in ("classes", "choice") else "values"

    @property
    def input_encoding(self) -> tuple[int, bool, bool, str | None]:
        return self.vocabulary, self.has_tokenizer, self.knows_prompts, self.image_processor

    @property
    def changed_tensors(self) -> tuple[int, ...]:
        return super().changed_tensors if self.changed is None else self.changed

    def tensors(self) -> dict[str, Shape]:
        return dict(self.state)
