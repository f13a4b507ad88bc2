"""Progress bars on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from hiddenprobe.training.checkpoint import History
from hiddenprobe.training.trainer import Observer

QUIET_SECONDS = 3  # before a bar appears for work of an unknown length
LINE_SECONDS = 10  # between lines, where no bar can be drawn


@contextmanager
def progress_bar(title: str, metric: str, wanted: bool | None) -> Iterator[Observer]:
    """Yield an observer that draws on standard error. By default only a terminal or a notebook gets a bar."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if wanted is None else wanted):
        yield lambda history, done: None
        return
    title_column, note_column = (
        TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}")
    )
    columns = title_column, BarColumn(None), TaskProgressColumn(), TimeRemainingColumn(), note_column
    with Progress(*columns, console=console, redirect_stdout=False) as bar:
        bar_id = bar.add_task(title, total=1, note="")

        def observe(history: History, done: float) -> None:
            score = history.curve[-1].get(f"val_{metric}") if history.curve else None
            bar.update(
                bar_id, completed=done, note="" if score is None else f"validation {metric} {score:.3f}"
            )

        yield observe


@contextmanager
def counting_bar(prints_lines: bool = False) -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function that takes what is being done, how many are done, and of how many if that is known.

    A terminal or a notebook gets a bar. With `prints_lines`, a log file gets a line now and then.
    """
    console = Console(stderr=True, markup=False, highlight=False)
    draws = console.is_terminal or console.is_jupyter
    columns = TextColumn("{task.description}"), BarColumn(None), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    bar_id, due = bar.add_task(""), time.monotonic() + (QUIET_SECONDS if draws else LINE_SECONDS)

    def show(activity: str, done: int, total: int | None) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        if draws:
            bar.tasks[0].total = total
            bar.update(bar_id, description=activity, completed=done)
            bar.start()
        elif prints_lines:
            due = time.monotonic() + LINE_SECONDS
            console.print(f"{activity}: {done:,}" + (f" of {total:,}" if total else ""))

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
