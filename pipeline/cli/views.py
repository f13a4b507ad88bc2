"""What `run` and `gc` print."""

import shlex
from collections.abc import Sequence

from hiddenprobe.core.errors import warning_about
from hiddenprobe.core.paths import printable
from hiddenprobe.core.units import format_bytes
from pipeline.planning.nodes import Node
from pipeline.store.gc import GcReport
from pipeline.store.index import ArtifactIndex
from pipeline.terminal import Terminal
from pipeline.tracking.tracker import Tracker
from stages.jobs.summaries import CompareSummary, RankSummary, ReportSummary


def show_plan(
    terminal: Terminal, index: ArtifactIndex, nodes: Sequence[Node], pending: Sequence[Node]
) -> None:
    rows = [["artifact", "action", "why"]]
    for node in nodes:
        status = index[node]
        why = "forced" if status.state == "done" and node in pending else status.state
        because = f": {status.reason}" if status.reason else ""
        rows.append([node.name, "run" if node in pending else "skip", why + because])
    terminal.table(rows)


def show_results(terminal: Terminal, index: ArtifactIndex, nodes: Sequence[Node], tracker: Tracker) -> None:
    for node in nodes:
        if node.stage.name == "compare" and (compared := index[node].artifact):
            terminal.log("\n".join(["", *CompareSummary.of(compared).lines]))
            terminal.log(f"Comparison  {compared.folder / 'report.html'}")
        if node.stage.name == "rank" and (ranked := index[node].artifact):
            terminal.table(RankSummary.of(ranked).table)
            terminal.log(
                "\n".join([*RankSummary.of(ranked).lines, f"Ranking  {ranked.folder / 'report.html'}"])
            )
    last = nodes[-1]
    artifact = index[last].artifact
    if artifact and last.stage.name == "report":
        report = ReportSummary.of(artifact)
        for table in filter(None, [report.table, report.target_table]):
            terminal.table(table)
        for note in report.notes:
            terminal.log(note)
        terminal.log(f"\nReport   {artifact.folder / 'report.html'}")
        terminal.log(f"Results  {artifact.folder / 'results.parquet'}")
        if "results.tex" in artifact.files:
            terminal.log("         Beside it: results.csv, results.tex and figures/*.pdf")
    elif artifact and sum(node.stage is last.stage for node in nodes) == 1:
        terminal.log(f"Output   {artifact.folder}")
    terminal.log(f"Root     {index.root}")
    if last.stage.name in ("sweep", "train", "transfer", "report"):
        command = f"mlflow ui --backend-store-uri {shlex.quote(tracker.shown_uri)}"
        terminal.log(f"MLflow   {command if tracker.database else tracker.shown_uri}")


def show_abandoned(terminal: Terminal, report: GcReport, deleted: bool) -> None:
    for reason, locations in report.kept.items():
        terminal.log(warning_about(reason, [printable(str(location)) for location in locations]))
    abandoned = report.abandoned
    if not abandoned:
        terminal.log("Nothing is abandoned.")
        return
    rows = [[str(item.folder), item.description, format_bytes(item.size)] for item in abandoned]
    terminal.table([["folder", "what", "size"], *rows])
    total = format_bytes(sum(item.size for item in abandoned))
    terminal.log(f"Deleted {total}." if deleted else f"Nothing was deleted. Add --delete to free {total}.")
