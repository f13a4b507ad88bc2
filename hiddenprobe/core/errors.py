"""The errors whose messages are written for users."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from tokenize import TokenError

# What NumPy raises for the damaged header of an array, which it parses as Python.
BAD_ARRAY_HEADER = (
    ValueError,
    TypeError,
    SyntaxError,
    TokenError,
    OverflowError,
    MemoryError,
    RecursionError,
)

# What a terminal acts on, but for line breaks and tabs: control codes, and those that reverse the text.
CONTROL_CODES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def as_text(message: str) -> str:
    """Spell out control codes, such as an escape in a file's name, so that a terminal only shows them."""
    return CONTROL_CODES.sub(lambda match: ascii(match[0])[1:-1], message)


class InputError(ValueError):
    """A mistake in a setting, an argument or a file. The message names the cause and the fix.

    It is a `ValueError`.

    Args:
        *args: The message, written for the user.
    """

    def __str__(self) -> str:
        return as_text(super().__str__())


class RunError(RuntimeError):
    """Work on valid input that failed for a known cause, such as a diverged fit or a lack of memory.

    It is a `RuntimeError`. Where another error caused it, that error is its `__cause__`.

    Args:
        *args: The message, written for the user.
    """

    def __str__(self) -> str:
        return as_text(super().__str__())


def describe_error(error: BaseException) -> str:
    """Return the error's type and message on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether memory ran out. CUDA's libraries and the CPU's allocator say so only in words."""
    phrases = ("out of memory", "alloc_failed", "can't allocate memory", "size calculation overflowed")
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)


@contextmanager
def as_public_errors(custom_method: str | None) -> Iterator[None]:
    """Raise RunError for a lack of memory, and for any error if `custom_method` names the user's method."""
    try:
        yield
    except (InputError, RunError, Warning):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            advice = "Lower 'batch_size', 'probes' or the method's size."
            raise RunError(f"memory ran out ({describe_error(error)}). {advice}") from error
        if custom_method:
            raise RunError(f"the method {custom_method} failed ({describe_error(error)}).") from error
        raise


def unknown(noun: str, name: object, valid: Iterable[object]) -> str:
    """Return a message that `name` is an unknown `noun`, with the nearest valid name or else all of them."""
    names = sorted(map(str, valid))
    nearest = difflib.get_close_matches(str(name).strip().lower(), names, n=1, cutoff=0.55)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return f"unknown {noun} '{name}'. {hint}"


def listed(names: Sequence[object], limit: int = 10) -> str:
    """Join the first `limit` names, and say how many more there are."""
    shown = ", ".join(map(str, names[:limit]))
    return f"{shown}, and {len(names) - limit:,} more" if len(names) > limit else shown


def warning_about(clause: str, names: Sequence[object]) -> str:
    """Return a sentence such as "Files without a label (2): a.pt, b.pt."."""
    return f"{clause[0].upper()}{clause[1:]} ({len(names):,}): {listed(names)}."


def warnings_about(names_by_clause: Mapping[str, Sequence[object]]) -> list[str]:
    """Return such a sentence for each clause that has any names."""
    return [warning_about(clause, names) for clause, names in names_by_clause.items() if names]


def check_version(subject: str, version: object, newest: int) -> None:
    """Refuse stored data from a later release. Its reader opens every version from 1 to `newest`."""
    if type(version) is not int or version < 1:
        raise InputError(
            f"{subject} has no format version, so it is damaged or was not written by hiddenprobe."
        )
    if version > newest:
        raise InputError(
            f"{subject} has format version {version}, and this release reads up to version {newest}. "
            "Upgrade hiddenprobe to open it."
        )


class Unreadable(InputError):
    """A file that holds no usable network. Rejects are counted by `reason`, one of a few fixed phrases."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return as_text(f"{self.reason}: {self.detail}")


class Corrupt(Unreadable):
    def __init__(self, detail: str) -> None:
        super().__init__("corrupt", detail)


class TooLarge(Unreadable):
    def __init__(self, detail: str) -> None:
        super().__init__("too large", detail)


class WrongTensors(Unreadable):
    def __init__(self, detail: str) -> None:
        super().__init__("wrong tensors", detail)


class NotFinite(Unreadable):
    """A network whose training diverged."""

    def __init__(self, detail: str) -> None:
        super().__init__("not finite", detail)
