"""What `list` prints."""

import shutil

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.spec import has_cached_form
from hiddenprobe.zoo.catalog import ZOOS
from pipeline.config import yaml_config
from pipeline.terminal import Terminal

WIDE = 160  # characters. A narrower terminal is not shown the methods' symmetries and sources.


def show_catalog(terminal: Terminal, text: str) -> None:
    """Print the table that `text` names, or else the rows of each that contain it."""
    terminal.console.width = shutil.get_terminal_size((terminal.console.width, 0)).columns  # COLUMNS, if set
    wanted, tables = text.strip().casefold(), _tables()
    if wanted.removesuffix("s") in tables:
        wanted, tables = "", {wanted.removesuffix("s"): tables[wanted.removesuffix("s")]}
    is_empty = True
    for kind, (header, *rows) in tables.items():
        matching = [row for row in rows if wanted.removesuffix("-cached") in " ".join(row).casefold()]
        if matching:
            is_cut = kind == "method" and terminal.console.width < WIDE
            terminal.table(
                [[*row[:2], row[-1]] if is_cut else row for row in (header, *matching)], whole_first=True
            )
            is_empty = False
    if is_empty:
        raise InputError(f"no experiment, zoo or method matches '{text}'.")


def _about(settings_class: type) -> str:
    return (settings_class.__doc__ or "").strip().splitlines()[0]


def _tables() -> dict[str, list[list[str]]]:
    experiments = [
        [name, yaml_config.read(file)["description"]] for name, file in yaml_config.packaged().items()
    ]
    zoos = [[name, settings_class.family, _about(settings_class)] for name, settings_class in ZOOS.items()]
    methods = [
        [
            f"{name}[-cached]" if has_cached_form(settings_class) else name,
            ", ".join(settings_class.families or ["all"]),
            settings_class.symmetry,
            settings_class.source,
            _about(settings_class),
        ]
        for name, settings_class in METHODS.items()
    ]
    return {
        "experiment": [["experiment", ""], *experiments],
        "zoo": [["zoo", "family", ""], *zoos],
        "method": [["method", "families", "invariant to", "source", ""], *methods],
    }
