"""The errors whose messages are written for users."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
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


class InputError(ValueError):
    """A mistake in a setting or a file. The message names the cause and the fix."""


class RunError(RuntimeError):
    """Work that failed for a known cause, such as a diverged fit."""


def described(error: BaseException) -> str:
    """What a library or the user's own code raised, in a line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out. CUDA's libraries and the CPU's allocator say so only in their messages."""
    signs = ("out of memory", "alloc_failed", "can't allocate memory", "size calculation overflowed")
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)


@contextmanager
def explained(users_method: str | None) -> Iterator[None]:
    """Turn a lack of memory, or an error under a method of the user's own, into a RunError."""
    try:
        yield
    except (InputError, RunError, Warning):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            advice = "Lower 'batch_size', 'probes' or the method's size."
            raise RunError(f"memory ran out ({described(error)}). {advice}") from error
        if users_method:
            raise RunError(f"the method {users_method} failed ({described(error)}).") from error
        raise


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """Say that `name` is no `kind`, and offer the nearest valid name."""
    names = sorted(map(str, valid))
    nearest = difflib.get_close_matches(str(name).strip().lower(), names, n=1, cutoff=0.55)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return f"unknown {kind} '{name}'. {hint}"


def listed(names: Sequence[object], most: int = 10) -> str:
    """The first few of `names`, and how many more there are."""
    shown = ", ".join(map(str, names[:most]))
    return f"{shown}, and {len(names) - most:,} more" if len(names) > most else shown


def remark(kind: str, names: Sequence[object]) -> str:
    """A sentence that counts and names what was left out or is doubtful. `kind` says why."""
    return f"{kind[0].upper()}{kind[1:]} ({len(names):,}): {listed(names)}."


def check_version(what: str, version: object, newest: int) -> None:
    """Refuse stored data from a later release. Its reader opens every version from 1 to `newest`."""
    if type(version) is not int or version < 1:
        raise InputError(f"{what} has no format version, so it is damaged or was not written by hiddenprobe.")
    if version > newest:
        raise InputError(
            f"{what} has format version {version}, and this release reads up to version {newest}. "
            "Upgrade hiddenprobe to open it."
        )


class Unreadable(InputError):
    """A file that gives no network. `reason` is one of a few fixed phrases, by which rejects are counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"
