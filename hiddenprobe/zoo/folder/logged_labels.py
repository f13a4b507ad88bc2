"""The table of labels of a zoo that has none: its targets, as its runs logged them."""

from collections.abc import Mapping

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.io.sources import Source
from hiddenprobe.io.tables.label_tables import LabelTable, column_name
from hiddenprobe.networks.hparams import PREFIX
from hiddenprobe.zoo.folder.settings import FolderZoo


def logged_table(sources: Mapping[int, Source], zoo: FolderZoo) -> LabelTable:
    """Return a row for each source, with the targets, the step, and the hyperparameters for a holdout."""
    logs = {line: source.logged for line, source in sources.items() if source.logged}
    values = {
        line: {**logged.metrics, **{PREFIX + name: value for name, value in logged.hparams.items()}}
        for line, logged in logs.items()
    }
    names = {column_name(name): name for row in values.values() for name in row}
    for target in zoo.targets:
        if column_name(target) not in names:
            metrics = [name for name in names.values() if not name.startswith(PREFIX)]
            hint = (
                unknown("metric", target, metrics) if metrics else "no metric is logged for any checkpoint."
            )
            raise InputError(f"zoo.target: {hint} For labels of your own, give zoo.labels.")
    wanted = {*map(column_name, zoo.targets), *(name for name in names if name.startswith(PREFIX))}
    rows: dict[int, dict[str, object]] = {line: {} for line in sources}
    for line, row in values.items():
        cells = {column_name(name): value for name, value in row.items()} | {"step": logs[line].step}
        rows[line] = {
            name: value for name, value in cells.items() if value is not None and name in (*wanted, "step")
        }
    return LabelTable(f"the logs in {zoo.source}", rows, [*sorted(wanted - {"step"}), "step"])
