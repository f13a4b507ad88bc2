"""What `run`, `status`, `gc` and `list` print."""

import shlex
from collections.abc import Sequence
from typing import Any

from hiddenprobe.core.errors import remark
from hiddenprobe.core.paths import printable
from hiddenprobe.methods.registry import METHODS, MISSING
from hiddenprobe.methods.spec import has_cached_form
from hiddenprobe.zoo.catalog import ZOOS
from pipeline.config import yaml_config
from pipeline.planning.nodes import Node
from pipeline.planning.plan import Plan
from pipeline.store.gc import GcReport
from pipeline.store.index import ArtifactIndex
from pipeline.terminal import Terminal
from pipeline.tracking.tracker import Tracker
from stages.support.summaries import CompareSummary, ReportSummary
from stages.support.units import format_bytes


def show_plan(
    terminal: Terminal, index: ArtifactIndex, nodes: Sequence[Node], pending: Sequence[Node]
) -> None:
    rows = [["artifact", "action", "why"]]
    for node in nodes:
        status = index[node]
        why = "forced" if status.state == "done" and node in pending else status.state
        rows.append(
            [
                node.name,
                "run" if node in pending else "skip",
                why + (f": {status.reason}" if status.reason else ""),
            ]
        )
    terminal.table(rows)


def show_results(terminal: Terminal, index: ArtifactIndex, nodes: Sequence[Node], tracker: Tracker) -> None:
    for node in nodes:
        if node.stage.name == "compare" and (compared := index[node].artifact):
            terminal.log("\n".join(["", *CompareSummary.of(compared).lines]))
            terminal.log(f"Comparison  {compared.folder / 'report.html'}")
    last = nodes[-1]
    artifact = index[last].artifact
    if artifact and last.stage.name == "report":
        report = ReportSummary.of(artifact)
        terminal.table(report.table)
        for note in report.notes:
            terminal.log(note)
        terminal.log(f"\nReport   {artifact.folder / 'report.html'}")
        terminal.log(f"Results  {artifact.folder / 'results.parquet'}")
    elif artifact and sum(node.stage is last.stage for node in nodes) == 1:
        terminal.log(f"Output   {artifact.folder}")
    terminal.log(f"Root     {index.root}")
    if last.stage.name in ("sweep", "train", "transfer", "report"):
        command = f"mlflow ui --backend-store-uri {shlex.quote(tracker.shown_uri)}"
        terminal.log(f"MLflow   {command if tracker.database else tracker.shown_uri}")


def status_of(plan: Plan, index: ArtifactIndex) -> dict[str, Any]:
    stages, predictors = [], []
    for node in plan.nodes:
        status = index[node]
        artifact = status.artifact
        if node in plan.optional and not artifact and status.state != "failed":
            continue
        stages.append(
            {
                "name": node.stage.name,
                **node.tags,
                "title": node.name,
                "state": status.state,
                "reason": status.reason,
                "path": str(artifact.folder) if artifact else None,
                "files": [str(file) for file in artifact.locations()] if artifact else [],
            }
        )
        if artifact and status.state == "done" and node.stage.name == "train":
            predictors.append({**node.tags, "path": str(artifact.folder / "predictor")})
    return {"stages": stages, "predictors": predictors}


def show_status(terminal: Terminal, status: dict[str, Any]) -> None:
    rows = [[row["title"], row["state"], row["reason"] or row["path"] or ""] for row in status["stages"]]
    terminal.table([["artifact", "state", "where, or why not"], *rows])


def show_abandoned(terminal: Terminal, report: GcReport, deleted: bool) -> None:
    for reason, locations in report.kept.items():
        terminal.log(remark(reason, [printable(str(location)) for location in locations]))
    abandoned = report.abandoned
    if not abandoned:
        terminal.log("Nothing is abandoned.")
        return
    terminal.table(
        [
            ["folder", "what", "size"],
            *([str(item.folder), item.description, format_bytes(item.size)] for item in abandoned),
        ]
    )
    total = format_bytes(sum(item.size for item in abandoned))
    terminal.log(f"Deleted {total}." if deleted else f"Nothing was deleted. Add --delete to free {total}.")


def show_catalog(terminal: Terminal) -> None:
    def about(settings_class: type) -> str:
        return (settings_class.__doc__ or "").strip().splitlines()[0]

    experiments = [
        [name, yaml_config.read(file)["description"]] for name, file in yaml_config.packaged().items()
    ]
    terminal.table([["experiment", ""], *experiments])
    terminal.table(
        [
            ["zoo", "family", ""],
            *([name, settings_class.family, about(settings_class)] for name, settings_class in ZOOS.items()),
        ]
    )
    methods = [
        [
            f"{name}[-cached]" if has_cached_form(settings_class) else name,
            ", ".join(settings_class.families or ["all"]),
            settings_class.symmetry,
            settings_class.source,
            about(settings_class),
        ]
        for name, settings_class in METHODS.items()
    ]
    terminal.table([["method", "families", "invariant to", "source", ""], *methods])
    terminal.log(f"Missing, for want of a specification: {', '.join(MISSING)}.")
