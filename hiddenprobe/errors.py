"""The errors whose messages are written for users."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a setting or a file. The message names the cause and the fix."""


class RunError(RuntimeError):
    """Work that failed for a known cause, such as a diverged fit."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """Say that `name` is no `kind`, and offer the nearest valid name."""
    names = sorted(map(str, valid))
    nearest = difflib.get_close_matches(str(name).strip().lower(), names, n=1, cutoff=0.55)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return f"unknown {kind} '{name}'. {hint}"


def check_version(what: str, found: object, supported: int) -> None:
    """Refuse stored data in a format that this release cannot read."""
    if found != supported:
        raise InputError(
            f"{what} has format version {found}, and this release reads version {supported}. "
            "Upgrade hiddenprobe to open it."
        )
