"""Find the families and the tasks, so that adding one edits no list."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def discover(package: str, attribute: str) -> dict[str, Any]:
    """Import every module of `package`, and return the objects called `attribute`, keyed by their `name`."""
    paths = import_module(package).__path__
    modules = [import_module(f"{package}.{module.name}") for module in iter_modules(paths)]
    definitions = [getattr(module, attribute) for module in modules if hasattr(module, attribute)]
    return {definition.name: definition for definition in definitions}
