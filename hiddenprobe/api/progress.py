"""The progress bar of `fit`."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from hiddenprobe.training.checkpoint import History
from hiddenprobe.training.trainer import Observer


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
