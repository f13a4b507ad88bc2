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

from hiddenprobe.core.errors import InputError, described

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


def source_files(name: str, setting: str) -> list[Path]:
    """The file of the module that `name` names and, if that only passes it on, the file that defines it.

    The module is imported only in the second case, since planning should not wait for PyTorch.
    """
    module, attribute = _split(name, setting)
    file = _module_file(module, setting)
    if _defines(file, attribute.partition(".")[0]):
        return [file]
    target = inspect.unwrap(load(name, setting))
    while isinstance(target, partial):
        target = inspect.unwrap(target.func)
    home = getattr(inspect.getmodule(target), "__file__", None)
    return [file, Path(home)] if home and Path(home).is_file() and not file.samefile(home) else [file]


def _defines(file: Path, name: str) -> bool:
    try:
        statements = ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False  # importing it will say why
    return any(isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name for node in statements)


def _module_file(module: str, setting: str) -> Path:
    first, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(first)
    except ValueError:  # as for __main__
        spec = None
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
    except (Exception, SystemExit) as error:  # a script may parse its arguments as it is imported
        raise InputError(f"{setting}: cannot import {name} ({described(error)}).") from error
    if not callable(found):
        raise InputError(f"{setting}: {name} is not a function or a class.")
    return found


def needs_trusted_code(argument: str, stored_name: str) -> InputError:
    """The refusal to import what a saved predictor names, until the caller gives it as `argument`."""
    return InputError(
        f"it needs your own {argument}, and never imports code by itself. It was trained with "
        f"{stored_name!r}; if you trust that, give it as --{argument} (in Python, {argument}=)."
    )
