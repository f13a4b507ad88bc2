"""The command that is making a report. A report shows no absolute path that this does not have."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

WORD_START = r"""(?<![^\s'"(\[=,])"""
ABSOLUTE_PATH = re.compile(WORD_START + r"""(?:\w+:///?(?=/))?(?:/[^\s/'",()]+){2,}/?""")
PASSWORD = re.compile(r"(?<=://)[^/@\s]+@")
_arguments: ContextVar[Sequence[str]] = ContextVar("arguments", default=())


@contextmanager
def typed(arguments: Sequence[str]) -> Iterator[None]:
    token = _arguments.set(arguments)
    try:
        yield
    finally:
        _arguments.reset(token)


def command() -> str:
    """Return it as a shell would take it. From Python there is none."""
    arguments = _arguments.get()
    return PASSWORD.sub("…@", shlex.join(["hiddenprobe", *arguments])) if arguments else ""


def without_paths(text: str) -> str:
    """Shorten each absolute path that the user did not type, and drop any password in an address."""
    if "/" not in text:
        return text
    given, here = _typed_paths(tuple(_arguments.get())), f"{os.getcwd()}/"
    if here != "//" and not any(path in text for path in given):
        text = re.sub(WORD_START + re.escape(here), "", text)

    def shortened(path: re.Match[str]) -> str:
        return path[0] if text.startswith(given, path.start()) else f"…/{Path(path[0]).name}"

    return PASSWORD.sub("…@", ABSOLUTE_PATH.sub(shortened, text))


@lru_cache(maxsize=1)
def _typed_paths(arguments: tuple[str, ...]) -> tuple[str, ...]:
    paths = (path for argument in arguments for path in (argument, argument.rpartition("=")[2]))
    return tuple({path.rstrip("/") for path in paths if os.path.isabs(path) and path.strip("/")})
