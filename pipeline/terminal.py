"""What the user sees. Everything that Ray and other libraries print goes to a log file instead."""

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from hiddenprobe.core.errors import as_text
from hiddenprobe.core.paths import printable
from stages.executors.ray_nodes import LOG_FORMAT

QUIET_SECONDS = 10  # between the progress lines of one job, where there is no terminal to draw bars on


def shown(text: str) -> str:
    """Return the text in a form that a terminal can print, and does not act on."""
    return as_text(printable(text))


def warn_on_stderr(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {shown(warning)}", file=sys.stderr)


class Terminal:
    def __init__(self) -> None:
        self._warnings: set[str] = set()
        self.console = _console(sys.stdout)
        self.bars: Progress | None = None
        self.tasks: dict[str, TaskID] = {}
        self.last_line: dict[str, tuple[float, str]] = {}

    def log(self, text: str, style: str | None = None) -> None:
        self.console.print(shown(text), style=style, soft_wrap=True)

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.log(f"warning: {text}", "yellow")

    def table(self, rows: Sequence[Sequence[str]], whole_first: bool = False) -> None:
        """Print a table that fits the terminal. With `whole_first`, its first column is not folded."""
        table = Table(*map(shown, rows[0]), box=box.SIMPLE_HEAD, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        table.columns[0].no_wrap = whole_first
        for row in rows[1:]:
            table.add_row(*map(shown, row))
        self.console.print(table)

    def progress(self, name: str, done: float, note: str) -> None:
        if self.bars is None:
            when, last_note = self.last_line.get(name, (-QUIET_SECONDS, ""))
            if note != last_note and time.monotonic() - when >= QUIET_SECONDS:
                self.last_line[name] = time.monotonic(), note
                self.log(f"{name}: {done:.0%}, {note}")
            return
        if name not in self.tasks:
            self.tasks[name] = self.bars.add_task(shown(name), total=1, note=note)
        self.bars.update(self.tasks[name], completed=done, note=shown(note))

    def end_progress(self, name: str) -> None:
        if self.bars and name in self.tasks:
            self.bars.remove_task(self.tasks.pop(name))

    @contextmanager
    def working(self, log_file: Path, capture_output: bool = True) -> Iterator[None]:
        """Show progress, and write the log to `log_file`.

        With `capture_output`, all else that is printed goes there too, even by native code and children.
        """
        log_file.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            file = stack.enter_context(log_file.open("a", buffering=1, encoding="utf-8", errors="replace"))
            stack.enter_context(_logging_to(file))
            if capture_output:
                stack.enter_context(self._output_captured(file))
            if self.console.is_terminal:
                columns = [TextColumn("{task.description}", markup=False), BarColumn(24), TimeElapsedColumn()]
                columns.append(TextColumn("{task.fields[note]}", markup=False))
                bars = Progress(
                    *columns,
                    console=self.console,
                    transient=True,
                    redirect_stdout=not capture_output,
                    redirect_stderr=not capture_output,
                )
                self.bars = stack.enter_context(bars)
                stack.callback(setattr, self, "bars", None)
            yield

    @contextmanager
    def _output_captured(self, file: TextIO) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(setattr, self, "console", self.console)
            if sys.__stdout__ is not None and sys.stdout is sys.__stdout__:
                screen = os.fdopen(
                    os.dup(1), "w", buffering=1, encoding=sys.stdout.encoding, errors="replace"
                )
                self.console = _console(stack.enter_context(screen))
            sys.stdout.flush()
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(file.fileno(), descriptor)
            stack.enter_context(redirect_stdout(file))
            stack.enter_context(redirect_stderr(file))
            yield


@contextmanager
def _logging_to(file: TextIO) -> Iterator[None]:
    """Write this project's log, and other libraries' warnings, to `file`."""
    handler = logging.StreamHandler(file)
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    for package in ("hiddenprobe", "stages", "pipeline"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _console(file: object) -> Console:
    # Users' text stays text. A file or a pipe has no width to fit.
    console = Console(file=file, markup=False, highlight=False, emoji=False)  # type: ignore[arg-type]
    if not console.is_terminal:
        console.width = 200
    return console
