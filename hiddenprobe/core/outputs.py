"""Files that a command writes among the user's own: all or none, and only over earlier ones of their kind."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location

# Whether an existing file is as this project wrote it.
Recogniser = Callable[[Location], bool]


def table_of(schema: pa.Schema, is_optional: Callable[[str], bool] = lambda name: False) -> Recogniser:
    """Recognise a table in any version of this format, to which the user has added no column."""
    return lambda file: (
        arrow.has_format(file, schema)
        and all(name in schema.names or is_optional(name) for name in arrow.column_names(file))
    )


def json_with(*keys: str) -> Recogniser:
    return lambda file: isinstance(content := file.read_json(), dict) and set(keys) <= content.keys()


def text_with(*marks: str) -> Recogniser:
    return lambda file: all(mark.encode() in next(file.chunks(), b"") for mark in marks)


def beside(name: str, recogniser: Recogniser) -> Recogniser:
    """Recognise a file that bears no mark of its own by one that is always written with it."""
    return lambda file: (file.parent / name).exists() and recogniser(file.parent / name)


def foreign_files(folder: Location, recognisers: Mapping[str, Recogniser]) -> list[Location]:
    """Return the files of these names that exist and are the user's."""
    existing = [folder / name for name in recognisers if (folder / name).exists()]
    return [file for file in existing if file.size() is None or not recognisers[file.name](file)]


def check_replaceable(folder: Location, recognisers: Mapping[str, Recogniser], refusal: str) -> None:
    """Raise InputError if writing these files would replace one of the user's. `refusal` ends its message."""
    if folder.size() is not None:
        raise InputError(f"{folder} is a file. Give a folder.")
    if foreign := foreign_files(folder, recognisers):
        raise InputError(f"{foreign[0]} exists, and {refusal}")


def write_together(folder: Location, contents: Mapping[str, bytes | pa.Table]) -> None:
    """Write the files, or raise and leave the folder's as they were.

    All are written under other names first, which is where a disk fills up. Only then are they renamed.
    """
    stamp = uuid.uuid4().hex[:8]
    staged = {name: folder / f".{name}.{stamp}.new" for name in contents}
    earlier = {name: folder / f".{name}.{stamp}.old" for name in contents if (folder / name).exists()}
    replaced = []
    try:
        for name, content in contents.items():
            staged[name].write(arrow.to_parquet(content) if isinstance(content, pa.Table) else content)
        for name, backup in earlier.items():
            (folder / name).copy_to(backup)
        for name in contents:
            replaced.append(name)
            staged[name].move_to(folder / name)
    except BaseException:
        for name in replaced:  # should this fail too, the backups stay
            if name in earlier:
                earlier[name].move_to(folder / name)
            else:
                (folder / name).delete()
        _discard([*staged.values(), *earlier.values()])
        raise
    _discard(earlier.values())


def _discard(files: Iterable[Location]) -> None:
    for file in files:
        with suppress(OSError):
            file.delete()
