"""What `status` prints."""

from datetime import UTC, datetime
from typing import Any

from hiddenprobe.core.storage import Location
from pipeline.planning.nodes import Node
from pipeline.planning.plan import Plan
from pipeline.store.index import ArtifactIndex
from pipeline.store.lease import is_held
from pipeline.store.roots import RUN_FILE
from pipeline.terminal import Terminal
from stages.fitting.fits import Progress


def status_of(plan: Plan, index: ArtifactIndex) -> dict[str, Any]:
    stages, predictors = [], []
    for node in plan.nodes:
        status, activity = index[node], _activity(node, index)
        artifact = status.artifact
        if node in plan.optional and not artifact and status.state != "failed" and not activity:
            continue
        last = artifact or index.last_artifact(node.name)
        stages.append(
            {
                "name": node.stage.name,
                **node.tags,
                "title": node.name,
                "state": "running" if activity else status.state,
                "reason": activity or status.reason,
                "path": str(artifact.folder) if artifact else None,
                "files": [str(file) for file in artifact.locations()] if artifact else [],
                "last_path": str(last.folder) if last else None,
            }
        )
        if artifact and status.state == "done" and node.stage.name == "train":
            predictors.append({**node.tags, "path": str(artifact.folder / "predictor")})
    folder_tables = {name: _last_table(index, name) for name in ("labels", "left_out")}
    return {"stages": stages, "predictors": predictors, **folder_tables}


def _last_table(index: ArtifactIndex, name: str) -> str | None:
    """Return a table that the last run of a folder zoo stored beside its `pad`."""
    tables = index.tables or {}
    return str(index.root / "pad" / tables["pad"][0] / tables[name]) if name in tables else None


def _activity(node: Node, index: ArtifactIndex) -> str | None:
    """Say how far a run is with the node, if one is working on it now."""
    directory = index.directory(node)
    work = directory.work()
    if not work or not is_held(directory.folder):
        return None
    # A run holds a finished sweep until its fits are done, and a sweep keeps its work folder.
    if index[node].state == "done" and (directory.manifest() or {}).get("work") == work["folder"]:
        return None
    folder = directory.folder / work["folder"]
    if node.stage.name == "sweep":
        return f"{sum(name.endswith('/result-end.json') for name in folder.sizes())} trials have ended"
    if not node.uses_pool:
        return "under way"
    done, curve = Progress(folder / "progress.json").read()
    return f"{done:.0%}, epoch {curve[-1]['epoch']:.3g}" if curve else "starting, or waiting for a worker"


def show_status(terminal: Terminal, status: dict[str, Any]) -> None:
    rows = [[row["title"], row["state"], row["reason"] or row["path"] or ""] for row in status["stages"]]
    terminal.table([["artifact", "state", "where, or why not"], *rows])


def experiments_under(root: Location) -> dict[str, Any]:
    """Return the experiments that have run under the root, or are running. Their files are not needed."""
    runs = (
        (scratch / RUN_FILE).read_json() for scratch in (root / "scratch").children() if _is_live(scratch)
    )
    running = {run["experiment"] for run in runs if isinstance(run, dict)}
    times = (root / "experiments").times()
    rows = []
    for name in sorted({file.removesuffix(".json") for file in times if file.endswith(".json")} | running):
        index, written = ArtifactIndex(root, name), times.get(f"{name}.json")
        if index.record.is_foreign and name not in running:
            continue
        report = (
            index.last_artifact("report") or index.last_artifact("rank") or index.last_artifact("compare")
        )
        rows.append(
            {
                "name": name,
                "state": "running" if name in running else "reported" if report else "unfinished",
                "changed_at": written and datetime.fromtimestamp(written, UTC).isoformat(timespec="seconds"),
                "report": report and str(report.folder / "report.html"),
            }
        )
    return {"root": str(root), "experiments": rows}


def _is_live(scratch: Location) -> bool:
    return scratch.size() is None and is_held(scratch)


def show_experiments(terminal: Terminal, status: dict[str, Any]) -> None:
    if not status["experiments"]:
        terminal.log(f"No experiment has run under {status['root']}.")
        return
    rows = [[cell or "" for cell in row.values()] for row in status["experiments"]]
    terminal.table([["experiment", "state", "last changed", "latest report"], *rows])
