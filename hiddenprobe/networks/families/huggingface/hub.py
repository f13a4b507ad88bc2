"""From a path, a prefix in a bucket or a name on the Hugging Face Hub to a folder here."""

import os
import re
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path

from hiddenprobe.core import buckets, migrations
from hiddenprobe.core.errors import Unreadable, describe_error
from hiddenprobe.networks import model_folders as files
from hiddenprobe.networks.other_formats import format_at
from hiddenprobe.networks.references import Reference, digest_of
from hiddenprobe.networks.shard_index import is_index, read_index

CONFIGS = (files.CONFIG, files.ADAPTER_CONFIG, files.SENTENCE_MODULES, files.TOKENIZER_CONFIG)


def locate(name: str, with_weights: bool = True) -> tuple[Path, str]:
    """Return the folder of a path or a Hub name, and a name by which any machine finds the same files."""
    if buckets.is_in_bucket(name):
        return buckets.local_folder(name, partial(_wanted, with_weights)), name
    if os.path.isdir(name):
        return Path(name).absolute(), str(Path(name).absolute())
    if os.path.exists(name):
        if other := format_at(Path(name)):
            raise Unreadable("other format", f"it is {other}")
        raise Unreadable("unreadable", f"it is a file. Give the folder that has its {files.CONFIG}")
    if name.startswith(files.LOCAL_PREFIX):
        raise Unreadable("unreadable", "the predictor holds no path to it, and this machine has not seen it")
    if not files.HUB_NAME.fullmatch(name):
        raise Unreadable("unreadable", "there is no such folder")
    repository, _, revision = name.partition("@")
    folder = _download(repository, revision or None, with_weights)
    if isinstance(folder, str):
        raise Unreadable(
            "unreadable", f"there is no such folder, and the Hugging Face Hub gave no such model ({folder})"
        )
    return folder, f"{repository}@{folder.name}"


def _wanted(with_weights: bool, names: list[str]) -> list[str]:
    """Return those of a prefix's objects that its model is read from, and not the checkpoints below it."""
    own = [name for name in names if re.fullmatch(r"(\d+_\w+/)?[^/]+", name)]
    weights = [name for name in own if name.endswith(".safetensors")]
    weights = weights or [name for name in own if re.search(r"(pytorch|adapter)_model.*\.bin$", name)]
    patterns = (
        *CONFIGS,
        *files.SENTENCE_SETTINGS,
        *files.TOKENIZER_FILES,
        *files.PROCESSOR_FILES,
        "*.index.json",
    )
    small = [name for name in own if any(fnmatchcase(name.rpartition("/")[2], each) for each in patterns)]
    return small + (weights if with_weights else [])


def stated_base(adapter: Path, stated: str, revision: str) -> str:
    """Return an adapter's base as PEFT finds it: from the current folder, or else on the Hub.

    Failing both, it may be a path from where the adapter was trained, which is often a folder above it.
    """
    if here := files.local_base(adapter, stated, [Path.cwd()]):
        return str(here)
    on_hub = f"{stated}@{revision}" if revision else stated
    above = files.local_base(adapter, stated, adapter.parents)
    if above and not (
        files.HUB_NAME.fullmatch(on_hub) and isinstance(_download(stated, revision or None, False), Path)
    ):
        return str(above)
    # A folder of that name is here, but it is not the base.
    return f"{stated}@main" if os.path.isdir(on_hub) and files.HUB_NAME.fullmatch(on_hub) else on_hub


def reference_to(folder: Path, path: str, **settings: object) -> Reference:
    return Reference(
        path=path, digest=digest_of(files.model_files(folder)), settings={"rules": 2, **settings}
    )


def folder_of(reference: Reference) -> Path:
    """Return a checkpoint's folder, after checking that its files are those that were described."""
    folder = Path(reference.path)
    if not folder.is_absolute():
        folder = locate(reference.path)[0]
    list_files = files.model_files if "rules" in reference.settings else migrations.first_model_files
    reference.check_unchanged(list_files(folder) if folder.is_dir() else [])
    return folder


@lru_cache(maxsize=1024)
def _download(repository: str, revision: str | None, with_weights: bool) -> Path | str:
    """Return the model's folder in the Hub's own cache, or why there is none."""
    from huggingface_hub import try_to_load_from_cache

    try:
        return _fetch(repository, revision, with_weights)
    except Exception as error:  # the Hub's client passes on those of its HTTP library
        # Whatever transformers has cached will do, though it lacks the files that it did not need.
        cached = (try_to_load_from_cache(repository, name, revision=revision) for name in CONFIGS)
        return next((Path(file).parent for file in cached if isinstance(file, str)), describe_error(error))


def _fetch(repository: str, revision: str | None, with_weights: bool) -> Path:
    """Fetch no code, and only the weights that will be loaded."""
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(patterns)))

    def fetch_first(part: Path, names: tuple[str, ...]) -> None:
        for file in (part / name for name in names):
            if not file.exists():
                fetch(file.relative_to(folder).as_posix())
            if file.exists():
                shards = [shard for shard in read_index(file) if not shard.exists()] if is_index(file) else []
                if shards:
                    fetch(*(shard.relative_to(folder).as_posix() for shard in shards))
                return

    small_files = (*CONFIGS, *files.SENTENCE_SETTINGS, *files.TOKENIZER_FILES, *files.PROCESSOR_FILES)
    folder = fetch(*small_files, files.CARD)
    revision, parts = folder.name, [part for _, part in files.sentence_modules(folder) if part != folder]
    if parts:
        fetch(*(f"{part.relative_to(folder).as_posix()}/{name}" for part in parts for name in small_files))
    if with_weights:
        for part in (folder, *parts):
            settings = files.peek(part / files.CONFIG)
            if settings and "pooling" not in part.name.lower():
                named = str(settings.get("transformers_weights") or "")
                fetch_first(part, (named,) if named else files.MODEL_WEIGHTS)
            if files.has_adapter(part):
                fetch_first(part, files.ADAPTER_WEIGHTS)
    return folder
