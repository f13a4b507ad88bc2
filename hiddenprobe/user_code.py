"""Code that a user names as "package.module:name": a model's factory, or a method of their own.

Only a name that the user typed may come here. One that was read from a predictor or a table never does.
"""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterable
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from hiddenprobe.errors import InputError

NAME = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")

# Where the user's modules may lie. Stages hand these on to their workers.
folders: list[str] = []


def search(more: Iterable[str | Path]) -> None:
    """Also look in these folders, after the installed packages, which they then cannot shadow."""
    for folder in map(str, more):
        if folder not in folders:
            folders.append(folder)
        if folder not in sys.path:
            sys.path.append(folder)
    importlib.invalidate_caches()


def _split(name: str, setting: str) -> list[str]:
    if not NAME.fullmatch(name):
        raise InputError(f"{setting}: '{name}' must have the form package.module:name.")
    return name.split(":")


def source_file(name: str, setting: str) -> Path:
    """The file that defines `name`, found without running any of it."""
    module, _ = _split(name, setting)
    first, *rest = module.split(".")
    spec = importlib.util.find_spec(first)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if not spec or not spec.has_location or not spec.origin:
        where = " or ".join(folders[-2:]) or "sys.path"
        raise InputError(f"{setting}: there is no module '{module}' in {where}, and none is installed.")
    return Path(spec.origin)


def load(name: str, setting: str) -> Any:
    module, attribute = _split(name, setting)
    try:
        found = reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:
        raise InputError(f"{setting}: cannot import {name} ({described(error)}).") from error
    if not callable(found):
        raise InputError(f"{setting}: {name} is not a function or a class.")
    return found


def described(error: Exception) -> str:
    """What the user's own code raised, in a line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
