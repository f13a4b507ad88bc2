"""The settings of the family `huggingface`."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from hiddenprobe.core.buckets import is_in_bucket
from hiddenprobe.core.paths import absolute_path
from hiddenprobe.networks.config import ArchitectureConfig, InputShape, NonEmpty
from hiddenprobe.networks.model_folders import HUB_NAME, HUB_PREFIX, LOCAL_PREFIX


def _folder_or_hub_name(name: str, info: ValidationInfo) -> str:
    """Make a folder's path absolute. It may start at the experiment file, or at the current folder."""
    if name.startswith((HUB_PREFIX, LOCAL_PREFIX)) or is_in_bucket(name):
        return name.removeprefix(HUB_PREFIX).rstrip("/")
    paths = [absolute_path(name, start) for start in ((info.context or {}).get("base"), None)]
    for path in paths:
        if os.path.exists(path):
            return str(path)
    return name if HUB_NAME.fullmatch(name) else str(paths[0])


FolderOrHubName = Annotated[
    str,
    NonEmpty,
    BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value),
    AfterValidator(_folder_or_hub_name),
]


class HuggingFaceConfig(ArchitectureConfig):
    """A Hugging Face folder states its own architecture, so every key is optional.

    A probe's output depends on the model's head:

    - causal, masked and encoder-decoder language models: 32 numbers that summarise the logits of the next
      token, their mean over tokens, or those of the first token. They are the entropy, the standard
      deviation, the six highest log-probabilities, and the probability of each remainder of an id by 24;
    - classifiers: the logits, or their mean over tokens;
    - question answering: the mean, the largest and the first of the start and end logits;
    - sentence-transformers: what `encode` gives;
    - any other head, or none: each prediction's mean over positions, or the last state's.

    A decoder reads its start token and the ids 10, 11 and 12. A model of images and texts reads four fixed
    tokens with each image. A class that `transformers` lacks runs without its head, with a warning.

    Against a base, a head that the base lacks counts as zero, and an added token as the mean of its own. A
    base that fits but has unrelated weights gets a warning. Methods that read weights see no `Dense`
    module.

    These are refused, each with the way to convert it: quantised models, GGUF, MLX, Flax, TensorFlow,
    `.distcp` shards, diffusers and kohya files, tensors that ZeRO-3 saved empty, adapters whose
    initialisation changed the base beyond repeating (`pissa_niter_N`, CorDA, Astra, LoRA-GA), sentence
    models with a router or a module of their own, and models of video or time series.
    """

    base: FolderOrHubName | None = Field(
        None, description="The model that was fine-tuned, as a folder or a Hub name. Adapters name their own."
    )
    subtract_base: bool | None = Field(
        None, description="Whether traces and weights are differences from the base's. By default they are."
    )
    tokenizer: FolderOrHubName | None = Field(
        None,
        description="Where the tokenizer, image processor or feature extractor is, if not with the "
        "checkpoint or its base.",
    )
    input_shape: InputShape | None = Field(
        None, description="The shape of one image, if not the one that the processor makes."
    )

    @model_validator(mode="after")
    def _takes_whole_models(self) -> Self:
        for key in ("state_key", "prefix", "ignore"):
            if getattr(self, key) is not None:
                raise ValueError(f"the family huggingface opens whole models, and so takes no '{key}'.")
        return self
