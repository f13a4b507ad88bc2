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
    """A Hugging Face folder states its own architecture, so every key is optional."""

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
