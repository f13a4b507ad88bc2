"""An error as plain data, so that it crosses processes with its message intact."""

from __future__ import annotations

import traceback
from dataclasses import dataclass

from hiddenprobe.core.errors import InputError, RunError


@dataclass(frozen=True)
class Failure:
    message: str
    is_input_error: bool = False  # whether it is the user's mistake
    details: str = ""  # the traceback
    # Whether the cause lay outside the work, as in storage, a node or a neighbour, so a retry may succeed.
    is_external: bool = False

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, RemoteFailure):
            return error.failure
        if isinstance(error, InputError | RunError | OSError):
            message = str(error)
        else:
            first_line = str(error).strip().partition("\n")[0]
            message = f"{type(error).__name__}: {first_line[:400]}"
        details = "".join(traceback.format_exception(error))
        return cls(message, isinstance(error, InputError), details, isinstance(error, OSError))


class RemoteFailure(Exception):
    """A worker's failure, raised again on the driver."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure
