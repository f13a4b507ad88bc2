"""The base of all settings. They import neither PyTorch nor Ray, so planning stays instant."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.paths import absolute_path


class Settings(BaseModel):
    """Frozen, typed settings that refuse a key they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_spelling(cls, raw: Any) -> Any:
        if not isinstance(raw, Mapping):
            return {} if raw is None else raw  # YAML reads an empty section as null
        for key, value in raw.items():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            annotation = cls.model_fields[key].annotation
            if get_origin(annotation) is Literal and not (
                isinstance(value, Hashable) and value in get_args(annotation)
            ):
                raise ValueError(unknown(key, value, get_args(annotation)))
            if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
                raise ValueError(f"'{key}' is not a yes-or-no setting, but it reads as {str(value).lower()}.")
        return raw


def _make_absolute(path: Path, info: ValidationInfo) -> Path:
    return absolute_path(path, (info.context or {}).get("base"))


# Workers change directory, so a path becomes absolute as soon as it is read.
UserPath = Annotated[Path, AfterValidator(_make_absolute)]


def _address_or_path(place: Any, info: ValidationInfo) -> Path | str:
    if not isinstance(place, str | Path):
        raise ValueError(f"expected a path or an address, not {place!r:.60}.")
    name = str(place).removeprefix("file://")
    return name.rstrip("/") if "://" in name else _make_absolute(Path(name), info)


# The same, or an address such as s3://bucket/runs, which stays text.
UserPlace = Annotated[Path | str, PlainValidator(_address_or_path), PlainSerializer(str, when_used="json")]

S = TypeVar("S", bound=BaseModel)


def parse(settings_class: type[S], raw: object, section: str = "", base: Path | None = None) -> S:
    """Validate `raw`, naming each mistake by its key under `section`. Paths are relative to `base`."""
    with mistakes_named(section):
        return settings_class.model_validate(raw, context={"base": base or Path.cwd()})


@contextmanager
def mistakes_named(section: str) -> Iterator[None]:
    """Turn pydantic's error into an InputError, with a line for each mistake and its dotted key."""
    try:
        yield
    except ValidationError as error:
        lines = []
        # A list whose items are all wrong is also reported as too short, which would only mislead.
        mistakes = [mistake for mistake in error.errors() if mistake["type"] != "too_short"] or error.errors()
        for mistake in mistakes[:5]:
            key = ".".join(str(part) for part in (section, *mistake["loc"]) if part != "")
            message = mistake["msg"].removeprefix("Value error, ")
            if mistake["type"] == "model_type":
                message = "expected 'key: value' pairs"
            if mistake["type"] not in ("value_error", "missing"):
                message += f" (got {mistake['input']!r:.60})"
            lines.append(f"{key}: {message}" if key else message)
        raise InputError("\n".join(lines)) from None
