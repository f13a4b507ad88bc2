"""Folders that are one checkpoint, as Hugging Face's libraries write them, here or on the Hub."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from hiddenprobe.core import user_cache
from hiddenprobe.core.errors import Unreadable, describe_error
from hiddenprobe.networks.references import digest_of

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
HUB_PREFIX = "hf://"  # which a table must write before such a name
# What a saved predictor holds in place of a local folder's path, before the digest of its files.
LOCAL_PREFIX = "local:"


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


def stated_base(adapter: Path, stated: str) -> Path | None:
    """Return an adapter's base, if it is here. A relative path began where it was trained, often above it."""
    places = (start / stated for start in (*adapter.parents, Path.cwd()))
    return next((place.resolve() for place in places if is_model_folder(place)), None)


def folders_read_with(checkpoint: Path, base: str | None, tokenizer: str | None) -> list[Path]:
    """Return the other folders here that a checkpoint may take weights, a tokenizer or a processor from."""
    folders = [Path(name) for name in (base, tokenizer) if name and os.path.isdir(name)]
    if checkpoint.name.startswith("checkpoint-"):  # a Trainer may keep the tokenizer above its checkpoints
        folders.append(checkpoint.parent)
    if is_adapter(checkpoint) and not base:
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):  # its reader will say why
            stated = json.loads((checkpoint / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
            folders += filter(None, [stated_base(checkpoint, stated)])
    return folders


def preprocessor_files(folder: Path) -> list[Path]:
    return present(folder, TOKENIZER_FILES + PROCESSOR_FILES)


def without_path(name: str) -> str:
    """Return a Hub name as it is, and for a folder an alias that only this machine can resolve."""
    if not os.path.isabs(name):
        return name
    files = [*model_files(Path(name)), *preprocessor_files(Path(name))] if os.path.isdir(name) else []
    alias = LOCAL_PREFIX + (digest_of(files) if files else "absent")
    user_cache.write("folders", {alias: name} if files else {})
    return alias


def with_path(name: str) -> str:
    """Undo `without_path`, if this machine has seen the folder and it is still there."""
    path = user_cache.read("folders", [name] if name.startswith(LOCAL_PREFIX) else []).get(name)
    return path if path and os.path.isdir(path) else name


def locate(name: str, with_weights: bool = True) -> tuple[Path, str]:
    """Return the folder of a path or a Hub name, and a name by which any machine finds the same files."""
    if os.path.isdir(name):
        return Path(name).absolute(), str(Path(name).absolute())
    if os.path.exists(name):
        raise Unreadable("unreadable", f"it is a file. Give the folder that has its {CONFIG}")
    if name.startswith(LOCAL_PREFIX):
        raise Unreadable("unreadable", "the predictor holds no path to it, and this machine has not seen it")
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
