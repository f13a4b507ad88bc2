"""The test networks of a run: their table, the worst errors among them, and their responses."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, cast

import numpy as np

from hiddenprobe.io.runs.logs import NOTHING, Logged
from hiddenprobe.networks.family import Bank
from hiddenprobe.reports import networks as shared
from hiddenprobe.reports.pages import Page, Section, Table, columns_of
from hiddenprobe.tasks.task import Target
from hiddenprobe.zoo.table import LABELS
from stages.jobs.stage import Job
from stages.jobs.summaries import PadSummary
from stages.report.config import ReportConfig
from stages.report.fits import Methods, ReportedFit
from stages.report.verdict import leader

MAX_TARGETS = 4
WORST = 5  # errors that are named for each method
MAX_ESTIMATES, MAX_PICTURES = 200_000, 2000


def true_and_predicted(target: Target) -> tuple[list[Any], list[Any]]:
    """Return them as the user writes them: numbers, or the names of classes."""
    task = target.task
    return task.label_values(target.labels).tolist(), task.label_values(
        task.predicted_labels(target.predictions)
    ).tolist()


def targets_of(page: Page, fit: ReportedFit) -> Iterator[tuple[Target, list[int]]]:
    """Yield each target, with the page's `_id` of each of its rows."""
    ids = {name: index for index, name in enumerate(page.networks["file"])}
    of_rows = np.array([ids[name] for name in fit.test_rows["model_id"]], int)
    return ((target, of_rows[target.rows].tolist()) for target in fit.test_targets())


def table(methods: Methods, logs: Mapping[str, Logged | None]) -> tuple[Table, list[str]]:
    """Return a row for each test network, and the columns that name one. The leading method comes first."""
    rows: dict[str, dict[str, Any]] = {}
    estimates, leading = 0, leader(methods)
    for method in dict.fromkeys([leading, *methods]):
        fit = methods[method][0]
        names = fit.test_rows["model_id"].to_list()
        for name, group in zip(names, fit.test_rows["group"], strict=True):
            rows.setdefault(name, {"file": name, "run": group, "step": (logs.get(name) or NOTHING).step})
        for target in islice(fit.test_targets(), MAX_TARGETS if estimates < MAX_ESTIMATES else 0):
            suffix, estimates = f" of {target.name}" if target.name else "", estimates + len(target.rows)
            for row, true, predicted in zip(target.rows, *true_and_predicted(target), strict=True):
                rows[names[row]] |= {f"label{suffix}": true, f"estimate{suffix}: {method}": predicted}
    columns: Table = {"file": [], **columns_of(list(rows.values()))}
    own_logs = [logs.get(name) or NOTHING for name in rows]
    hover = [name for name in columns if not name.startswith("estimate") or name.endswith(f": {leading}")]
    return columns | shared.logged_columns([{}] * len(rows), [each.hparams for each in own_logs]), hover


def worst_errors(page: Page, methods: Methods) -> Table:
    """Return the test networks on which each method's first seed is furthest off, or most surely wrong."""
    rows = []
    for method, (fit, *_) in methods.items():
        mistakes = []
        for target, ids in targets_of(page, fit):
            sizes, (true, predicted) = error_sizes(target), true_and_predicted(target)
            for row in np.argsort(-sizes, kind="stable")[: min(WORST, np.count_nonzero(sizes))]:
                cells = {
                    "method": method,
                    "network": page.networks["file"][ids[row]],
                    "target": target.name or None,
                }
                mistakes.append(
                    (sizes[row], cells | {"true": true[row], "predicted": predicted[row], "_id": ids[row]})
                )
        rows += [cells for _, cells in sorted(mistakes, key=lambda mistake: -mistake[0])[:WORST]]
    return columns_of(rows)


def error_sizes(target: Target) -> np.ndarray:
    labels, predicted = target.labels, target.task.predicted_labels(target.predictions)
    if target.task.categorical:
        return (1 - target.predictions[np.arange(len(labels)), labels.astype(int)]) * (predicted != labels)
    return np.abs(predicted - labels) / (labels.std() or 1)


def responses(page: Page, job: Job[ReportConfig], fit: ReportedFit, bank: Bank) -> Section | None:
    """Run test networks that are MLPs on a bank that makes pictures."""
    pad = job.inputs[fit.case.pad]
    if (
        not (shared.makes_pictures(bank) and len(fit.test_rows))
        or PadSummary.of(pad).zoo.family.name != "mlp"
    ):
        return None
    import torch

    from hiddenprobe.kernels.batch_sizes import BatchSizer
    from hiddenprobe.networks.capture import Capture
    from hiddenprobe.training.loading import load_networks
    from hiddenprobe.zoo.tracer import Tracer, routes_on

    cpu, rows = torch.device("cpu"), fit.test_rows.select(LABELS.names).head(MAX_PICTURES)
    assert job.provenance
    folder = job.provenance.folders.get(fit.case.source)
    files = pad.locations("" if folder else "test-")
    dataset = load_networks(files, cpu, 2**28, rows.to_arrow(), folder.zoo.local_source if folder else None)
    tracer = Tracer(routes_on(bank, cpu), Capture(), BatchSizer(cpu, 64))
    traces = tracer.run(cast(Any, dataset.take), len(dataset))
    outputs = dict(
        zip(rows["model_id"], (row for _, trace in traces for row in trace.output.numpy()), strict=True)
    )
    section = shared.response_section(page, bank, [outputs.get(name) for name in page.networks["file"]])
    limit = [f"The first {MAX_PICTURES:,} have one."] * (len(fit.test_rows) > MAX_PICTURES)
    return section and section._replace(captions=[*section.captions, *limit])
