"""Read experiment files and `--set` overrides into plain dictionaries."""

import copy
import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.paths import expand_home

PACKAGED = Path(__file__).parents[1] / "experiments"
MAX_BYTES = 2**20
MAX_VALUES = 100_000

Document = dict[str, Any]


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Refuse a repeated key. PyYAML would keep the last, and silently drop a setting."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def packaged() -> dict[str, Path]:
    return {file.stem: file for file in sorted(PACKAGED.glob("*.yaml"))}


def find(experiment: str) -> Path:
    """Return the file of an experiment, given its path or a packaged one's name."""
    file = expand_home(experiment)
    if os.path.isfile(file):
        return file.resolve()
    if experiment in packaged():
        return packaged()[experiment]
    if file.suffix in (".yaml", ".yml") or len(file.parts) > 1:
        siblings = (
            glob.glob(os.path.join(glob.escape(str(file.parent)), "*.y*ml"))
            if os.path.isdir(file.parent)
            else []
        )
        raise InputError(unknown("experiment", experiment, [*siblings, *packaged()]))
    raise InputError(unknown("experiment", experiment, packaged()))


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return _copied(yaml.load(text, _Loader), iter(range(MAX_VALUES)))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if "\u00a0".encode() in (text.encode(errors="replace") if isinstance(text, str) else text):
            hint += " It holds a no-break space, which YAML does not take for a space."
        raise InputError(f"{origin}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise InputError(
            f"{origin} is not YAML text ({str(error).splitlines()[0]}). Save it as UTF-8."
        ) from None
    except (StopIteration, RecursionError):
        raise InputError(f"{origin} nests too deeply, or expands to over {MAX_VALUES:,} values.") from None
    except ValueError as error:
        raise InputError(f"{origin}: {error}.") from None


def _copied(value: Any, budget: Iterator[int]) -> Any:
    """Return a copy in which aliases share nothing, so that overriding one leaves the others alone."""
    next(budget)
    if isinstance(value, dict):
        return {key: _copied(item, budget) for key, item in value.items()}
    return [_copied(item, budget) for item in value] if isinstance(value, list) else value


def read(file: Path) -> Document:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES >> 20} MiB, the limit for an experiment file.")
    try:
        document = parse_yaml(file.read_bytes(), str(file))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{file} must hold 'key: value' pairs, with at least a 'zoo' section.")
    return document


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes key=value, such as train.epochs=5, not '{text}'.")
    return key.strip(), parse_yaml(value, f"--set {key}")


def with_values(document: Document, values: Mapping[str, Any]) -> Document:
    """Return a copy of `document` with each dotted key set."""
    document = copy.deepcopy(document)
    for key, value in values.items():
        *parents, last = key.split(".")
        section = document
        for depth, name in enumerate(parents):
            if section.get(name) is None:
                section[name] = {}
            section = section[name]
            if not isinstance(section, dict):
                raise InputError(f"cannot set '{key}': '{'.'.join(parents[: depth + 1])}' has no keys.")
        section[last] = copy.deepcopy(value)
    return document


def flatten(document: Mapping[str, Any], prefix: str = "") -> Document:
    """Return nested settings by dotted key."""
    flat: Document = {}
    for key, value in document.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
