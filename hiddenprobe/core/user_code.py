"""Code that a user names as "package.module:name": a model's factory, or a method of their own.

Only a name that the user typed may come here. One that was read from a predictor or a table never does.
"""

import ast
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterable
from functools import partial, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError, describe_error

NAME = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")

# Where the user's modules may lie. Stages hand these on to their workers.
folders: list[str] = []
# Classes that were given as objects, by the names that `register` made up for them.
_registered: dict[str, type] = {}


def search(new_folders: Iterable[str | Path]) -> None:
    """Add folders to import from. They come after the installed packages, and so cannot shadow them."""
    for folder in map(str, new_folders):
        if folder not in folders:
            folders.append(folder)
        if folder not in sys.path:
            sys.path.append(folder)
    importlib.invalidate_caches()


def register(target: type) -> str:
    """Return a name under which `load` finds this very class, in this process, wherever it was defined."""
    name = base = re.sub(r"[^\w.:]", "", f"{target.__module__}:{target.__qualname__}")
    while _registered.setdefault(name, target) is not target:  # as when a notebook's cell is run again
        name = f"{base}_{len(_registered)}"
    return name


def _split(name: str, setting: str) -> list[str]:
    if not NAME.fullmatch(name):
        raise InputError(f"{setting}: '{name}' must have the form package.module:name.")
    return name.split(":")


def source_files(name: str, setting: str) -> list[Path]:
    """Return the file of the named module and, if that only re-exports the name, the defining file.

    The module is imported only in the second case, since planning should not wait for PyTorch.
    """
    module, attribute = _split(name, setting)
    file = _module_file(module, setting)
    if _defines(file, attribute.partition(".")[0]):
        return [file]
    target = inspect.unwrap(load(name, setting))
    while isinstance(target, partial):
        target = inspect.unwrap(target.func)
    defining_file = getattr(inspect.getmodule(target), "__file__", None)
    return (
        [file, Path(defining_file)]
        if defining_file and Path(defining_file).is_file() and not file.samefile(defining_file)
        else [file]
    )


def _defines(file: Path, name: str) -> bool:
    try:
        statements = ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False  # importing it will say why
    return any(isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name for node in statements)


def _module_file(module: str, setting: str) -> Path:
    top_level, *submodules = module.split(".")
    try:
        spec = importlib.util.find_spec(top_level)
    except ValueError:  # as for __main__
        spec = None
    for part in submodules:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if not spec or not spec.has_location or not spec.origin:
        searched = " or ".join(folders[-2:]) or "sys.path"
        raise InputError(f"{setting}: there is no module '{module}' in {searched}, and none is installed.")
    return Path(spec.origin)


def load(name: str, setting: str) -> Any:
    """Import the function or class `name`. Errors blame the user's `setting`."""
    if name in _registered:
        return _registered[name]
    module, attribute = _split(name, setting)
    try:
        target = reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:  # a script may parse its arguments as it is imported
        raise InputError(f"{setting}: cannot import {name} ({describe_error(error)}).") from error
    if not callable(target):
        raise InputError(f"{setting}: {name} is not a function or a class.")
    return target


def needs_trusted_code(argument: str, stored_name: str) -> InputError:
    """Return the error for a saved predictor whose code the caller has not named as `argument`."""
    return InputError(
        f"it needs your own {argument}, and never imports code by itself. It was trained with "
        f"{stored_name!r}; if you trust that, give it as --{argument} (in Python, {argument}=)."
    )
