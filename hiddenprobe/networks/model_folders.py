"""Folders that are one checkpoint, as Hugging Face's libraries write them, here or on the Hub."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from hiddenprobe.core.errors import Unreadable, describe_error

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
WEIGHTS = re.compile(r"(adapter_model|model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model")
TOKENIZER_FILES = (
    *VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "sentencepiece.bpe.model",
)
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w.-]+)?", re.ASCII)


def is_model_folder(folder: Path) -> bool:
    return os.path.isfile(folder / CONFIG) or is_adapter(folder)


def is_adapter(folder: Path) -> bool:
    return os.path.isfile(folder / ADAPTER_CONFIG)


def among(folders: Iterable[Path]) -> list[Path]:
    """Return those that are models. A part with a config of its own, such as `1_Pooling`, is none."""
    configured = set(filter(is_model_folder, folders))
    return [folder for folder in configured if weight_files(folder) or configured.isdisjoint(folder.parents)]


def weight_files(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if WEIGHTS.fullmatch(name)]


def model_files(folder: Path) -> list[Path]:
    """Return the files that decide what the model computes from its tokens or pixels."""
    return [*present(folder, (CONFIG, ADAPTER_CONFIG)), *weight_files(folder)]


def present(folder: Path, names: tuple[str, ...]) -> list[Path]:
    return [folder / name for name in names if os.path.isfile(folder / name)]


def locate(name: str, with_weights: bool = True) -> tuple[Path, str]:
    """Return the folder of a path or a Hub name, and a name by which any machine finds the same files."""
    if os.path.isdir(name):
        return Path(name).absolute(), str(Path(name).absolute())
    if os.path.exists(name):
        raise Unreadable("unreadable", f"it is a file. Give the folder that has its {CONFIG}")
    if not HUB_NAME.fullmatch(name):
        raise Unreadable("unreadable", "there is no such folder")
    repository, _, revision = name.partition("@")
    try:
        folder = _download(repository, revision or None, with_weights)
    except Exception as error:  # the Hub's client passes on those of its HTTP library
        raise Unreadable(
            "unreadable",
            f"there is no such folder, and the Hugging Face Hub gave no such model ({describe_error(error)})",
        ) from None
    return folder, f"{repository}@{folder.name}"


@lru_cache(maxsize=1024)
def _download(repository: str, revision: str | None, with_weights: bool) -> Path:
    """Fetch into the Hub's own cache. No code is fetched, and `.bin` files only if there are no others."""
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        names = [CONFIG, ADAPTER_CONFIG, *TOKENIZER_FILES, *PROCESSOR_FILES, *patterns]
        return Path(snapshot_download(repository, revision=revision, allow_patterns=names))

    if not with_weights:
        return fetch()
    folder = fetch("model*.safetensors*", "adapter_model.safetensors")
    return folder if weight_files(folder) else fetch("pytorch_model*.bin*", "adapter_model.bin")
