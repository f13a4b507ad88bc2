"""Folders that are one checkpoint, as Hugging Face's libraries write them, and the files that count in them.

Planning cannot wait to import those libraries, so their order of preference among files is repeated here.
"""

import json
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hiddenprobe.core import user_cache
from hiddenprobe.networks.references import digest_of
from hiddenprobe.networks.shard_index import is_index, shards_of

CONFIG, ADAPTER_CONFIG, SENTENCE_MODULES = "config.json", "adapter_config.json", "modules.json"
CARD = "README.md"
# Of each kind, only the first that exists is loaded.
MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
SENTENCE_SETTINGS = (SENTENCE_MODULES, "sentence_bert_config.json", "config_sentence_transformers.json")
VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab*", "*.model", "*.spm", "*.tiktoken", "*.tokenizer")
TOKENIZER_CONFIG = "tokenizer_config.json"
TOKENIZER_FILES = (
    *VOCABULARIES,
    *(TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json", "*_vocab.json", "merges.txt"),
    *("*.codes", "dict.txt", "normalizer.json", "emoji.json", "byte_maps.json", "word_*.json"),
)
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w.-]*(/\w[\w.-]*)*)?", re.ASCII)
HUB_PREFIX = "hf://"  # which a table must write before such a name
# What a saved predictor holds in place of a local folder's path, before the digest of its files.
LOCAL_PREFIX = "local:"
MAX_SETTINGS_BYTES = 16 * 2**20


def is_model_folder(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (CONFIG, ADAPTER_CONFIG, SENTENCE_MODULES))


def has_adapter(folder: Path) -> bool:
    return os.path.isfile(folder / ADAPTER_CONFIG)


def is_adapter(folder: Path) -> bool:
    """Return whether it holds an adapter alone. One beside a whole model is a part of that model."""
    return has_adapter(folder) and not model_weights(folder)


def among(folders: Iterable[Path]) -> list[Path]:
    """Return those that are models. A part with a config of its own, such as `2_Dense`, is none."""
    configured = set(filter(is_model_folder, folders))
    parts = {part for folder in configured for _, part in sentence_modules(folder) if part != folder}
    return [
        folder
        for folder in configured - parts
        if weight_files(folder) or configured.isdisjoint(folder.parents)
    ]


def peek(file: Path, kind: type[Any] = dict) -> Any:
    """Return a file's JSON, or an empty one of that kind. What is wrong with it is told when it is read."""
    try:
        is_small = file.is_file() and file.stat().st_size <= MAX_SETTINGS_BYTES
        content = json.loads(file.read_bytes()) if is_small else None
    except (OSError, ValueError, RecursionError):
        content = None
    return content if isinstance(content, kind) else kind()


def sentence_modules(folder: Path) -> list[tuple[str, Path]]:
    """Return the class and the folder of each module that sentence-transformers would run, in order."""
    modules = [module for module in peek(folder / SENTENCE_MODULES, list) if isinstance(module, dict)]
    return [(str(module.get("type")), _inside(folder, module.get("path"))) for module in modules]


def transformer_of(folder: Path) -> Path:
    """Return where the transformer's own files are. Early sentence models keep them in a subfolder."""
    return next((part for _, part in sentence_modules(folder)), folder)


def _inside(folder: Path, name: object) -> Path:
    path = Path(str(name or ""))
    return folder / ("outside its folder" if path.is_absolute() or ".." in path.parts else path)


def model_weights(folder: Path) -> list[Path]:
    """Return the file that a whole model is loaded from, and if that is an index, its shards."""
    if not os.path.isfile(folder / CONFIG):
        return []
    named = peek(folder / CONFIG).get("transformers_weights")
    candidates = [_inside(folder, named)] if named else [folder / name for name in MODEL_WEIGHTS]
    for file in filter(os.path.isfile, candidates):
        return [file, *shards_of(file)] if is_index(file) else [file]
    return []


def adapter_weights(folder: Path) -> list[Path]:
    return present(folder, ADAPTER_WEIGHTS)[:1] if has_adapter(folder) else []


def weight_files(folder: Path) -> list[Path]:
    folder = transformer_of(folder)
    return [*adapter_weights(folder), *model_weights(folder)]


def sentence_files(folder: Path) -> list[Path]:
    """Return those of the modules that follow the transformer."""
    modules = [part for _, part in sentence_modules(folder)]
    files = present(folder, SENTENCE_SETTINGS) if modules else []
    for part in modules[1:]:
        files += [*present(part, [CONFIG]), *present(part, MODEL_WEIGHTS)[:1]]
    return files


def model_files(folder: Path) -> list[Path]:
    """Return exactly the files that decide what the model computes from its tokens, pixels or sounds."""
    configs = present(transformer_of(folder), (CONFIG, ADAPTER_CONFIG))
    return [*configs, *weight_files(folder), *sentence_files(folder)]


def present(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the folder's files that match, in the order of the patterns."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    matches = dict.fromkeys(name for pattern in patterns for name in names if fnmatchcase(name, pattern))
    return [folder / name for name in matches if os.path.isfile(folder / name)]


def preprocessor_files(folder: Path) -> list[Path]:
    return present(transformer_of(folder), TOKENIZER_FILES + PROCESSOR_FILES)


def local_base(adapter: Path, stated: str, starts: Iterable[Path]) -> Path | None:
    """Return the model that an adapter's stated base means, from the first of `starts` that has it.

    A name such as "org/model" never means a folder that the adapter lies in. That is where a trainer was
    told to write, and it may hold the model with this adapter already merged.
    """
    for place in filter(is_model_folder, (start / stated for start in starts)):
        if os.path.isabs(stated) or not adapter.resolve().is_relative_to(place.resolve()):
            return place.resolve()
    return None


def folders_read_with(checkpoint: Path, base: str | None, tokenizer: str | None) -> list[Path]:
    """Return the other folders here that a checkpoint may take weights, a tokenizer or a processor from."""
    folders = [Path(name) for name in (base, tokenizer) if name and os.path.isdir(name)]
    if checkpoint.name.startswith("checkpoint-"):  # a Trainer may keep the tokenizer above its checkpoints
        folders.append(checkpoint.parent)
    stated = peek(checkpoint / ADAPTER_CONFIG).get("base_model_name_or_path")
    if stated and not base:
        folders += filter(None, [local_base(checkpoint, str(stated), [Path.cwd(), *checkpoint.parents])])
    return folders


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
