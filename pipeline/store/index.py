"""Whether each artifact of a plan is done, and if it is not, why."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hiddenprobe import __version__
from hiddenprobe.core.run_records import RunRecord
from hiddenprobe.core.storage import Location
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.tasks.regression import Regression
from pipeline.config.yaml_config import flatten
from pipeline.planning.nodes import Node, with_upstream
from pipeline.planning.zoos import ZooNodes
from pipeline.store.artifact_dir import ArtifactDir, Manifest
from stages.fitting.labelled_zoo import store_labels, store_left_out
from stages.jobs.files import Artifact


@dataclass(frozen=True)
class Status:
    state: Literal["done", "stale", "missing", "failed"]
    reason: str = ""
    # What is committed under the key, even if it is stale.
    artifact: Artifact | None = None


class ArtifactIndex:
    """The state of a root's artifacts, and the record of what an experiment last made there."""

    def __init__(self, root: Location, experiment: str, file: Path | None = None) -> None:
        self.root, self.experiment_file, self.record = root, file, RunRecord(root, experiment)
        entry = self.record.entry_of(file) or {}
        self.last: dict[str, Any] = entry.get("artifacts", {})
        self.tables: dict[str, Any] | None = entry.get("tables")  # what `load_zoo` and `load_traces` open
        self.statuses: dict[Node, Status] = {}

    def directory(self, node: Node) -> ArtifactDir:
        return ArtifactDir(self.root, node.stage.name, node.key)

    def __getitem__(self, node: Node) -> Status:
        return self.statuses.get(node) or self.refresh(node)

    def refresh(self, node: Node) -> Status:
        """Look at the node's folder again. Its inputs are taken as last seen."""
        directory = self.directory(node)
        manifest = directory.manifest()
        artifact = directory.artifact(manifest) if manifest else None
        problem = self._invalid_reason(node, manifest, artifact) if manifest and artifact else None
        if artifact and not problem:
            status = Status("done", artifact=artifact)
        elif failure := directory.failure():
            status = Status("failed", failure, artifact)
        elif reason := problem or self._describe_change(node):
            status = Status("stale", reason, artifact)
        else:
            status = Status("missing")
        self.statuses[node] = status
        return status

    def zoo_nodes(self) -> ZooNodes:
        """Return what plans the zoos, with the knowledge of what this root holds."""
        return ZooNodes(self._finished)

    def _finished(self, node: Node) -> Artifact | None:
        """Return the artifact of a node without inputs, if it is done by now."""
        status = self.refresh(node)
        return status.artifact if status.state == "done" else None

    def artifacts(self, nodes: Mapping[str, Node]) -> dict[str, Artifact]:
        return {role: artifact for role, node in nodes.items() if (artifact := self[node].artifact)}

    def remember(self, nodes: Iterable[Node]) -> None:
        """Record the settings behind those of `nodes` that are done."""
        nodes = list(nodes)
        records = {
            node.name: {
                "key": node.key,
                "release": __version__,
                "settings": flatten(node.settings),
                "inputs": {role: upstream.key for role, upstream in node.inputs.items()},
                **({"file_stamps": node.file_stamps} if node.file_stamps else {}),
            }
            for node in nodes
            if self[node].state == "done"
        }
        has_changed = any(
            self.last.get(name, {}).get(field) != record.get(field)
            for name, record in records.items()
            for field in ("key", "file_stamps", "release")
        )
        tables = self._tables(nodes) or self.tables
        is_latest = (
            self.record.entries and self.record.file_of(self.record.entries[0]) == self.experiment_file
        )
        if has_changed or tables != self.tables or (records and not is_latest):
            self.record.write(self.experiment_file, {"artifacts": self.last | records, "tables": tables})

    def last_artifact(self, name: str) -> Artifact | None:
        """Return what the experiment last made under a node's name, if it is still there."""
        stage = name.split()[0]
        directory = ArtifactDir(self.root, stage, self.last[name]["key"]) if name in self.last else None
        manifest = directory and directory.manifest()
        return directory.artifact(manifest) if directory and manifest else None

    def _tables(self, nodes: Iterable[Node]) -> dict[str, Any] | None:
        """Return the keys of the zoo and the traces behind `nodes`, and store a folder's current labels."""
        done = [node for node in with_upstream(nodes) if node in self.statuses and self[node].state == "done"]
        pads = [node for node in done if node.stage.name == "pad" and not node.name.startswith("pad for ")]
        if not pads:
            return None
        tables: dict[str, Any] = {"pad": [pad.key for pad in pads]}
        traces = [node for node in done if node.stage.name == "trace"]
        tables["trace"] = [node.key for node in traces if not node.made_for]
        tables["trace"] = tables["trace"] or [node.key for node in traces]
        if not tables["trace"] and self.tables and self.tables["pad"] == tables["pad"]:
            tables["trace"] = self.tables["trace"]
        labels, inputs = pads[0].labels, self.artifacts({"pad": pads[0], **pads[0].inputs})
        if labels:
            task = labels.folder.labels.task if labels.folder.labels else Regression()
            tables |= {
                "labels": store_labels(labels, inputs["zoo"], inputs["pad"]).name,
                "left_out": store_left_out(labels.folder, inputs["zoo"], inputs["pad"]).name,
                "task": task_fields(task),
                "source": pads[0].zoo_source and self.record.relative(pads[0].zoo_source),
            }
            # A study may give one set of tables several sets of labels, which are then several zoos.
            in_use = {node.labels for node in done if node.labels and node.inputs.get("pad") is pads[0]}
            tables["pad"] *= max(1, len(in_use))
        return json.loads(json.dumps(tables))

    def _invalid_reason(self, node: Node, manifest: Manifest, artifact: Artifact) -> str | None:
        sizes = artifact.folder.sizes()
        for name, stored in artifact.files.items():
            if sizes.get(name) != stored.size:
                return f"{artifact.folder / name} is {'damaged' if name in sizes else 'gone'}"
        for role, upstream in node.inputs.items():
            status = self[upstream]
            if status.state != "done" or not status.artifact:
                return f"its input '{upstream.name}' is {status.state}"
            # A fit's input has another key than it had if only checkpoints without a label have changed.
            is_same_input = not node.ignores_unlabelled or manifest["input_keys"][role] == upstream.key
            if is_same_input and status.artifact.commit != manifest["inputs"].get(role):
                return f"its input '{upstream.name}' was made anew"
        return None

    def _describe_change(self, node: Node) -> str | None:
        """Say which settings or inputs differ from the experiment's last run, if any."""
        last = self.last.get(node.name)
        if not last or last["key"] == node.key:
            return None
        if last.get("release") != __version__:  # whose settings may be spelled in another way
            return "it was made by another release, and this one gives it another key"
        old, new = last["settings"], json.loads(json.dumps(flatten(node.settings)))
        changed = [key for key in new | old if old.get(key) != new.get(key) and not key.startswith("report.")]
        # A digest is named as the cause only if its files did change, or if nothing else did.
        earlier = {**node.file_stamps, **last.get("file_stamps", {})}
        causes = [
            key for key in changed if key not in node.file_stamps or earlier[key] != node.file_stamps[key]
        ]
        changes = [
            f"{key} changed from {_short(old.get(key))} to {_short(new.get(key))}"
            for key in causes or changed
        ]
        if changes:
            return "; ".join(changes[:3]) + (f"; and {len(changes) - 3} more" if len(changes) > 3 else "")
        for role, upstream in node.inputs.items():
            if last["inputs"].get(role) != upstream.key:
                return f"its input '{upstream.name}' changed"
        if old != new:
            return "its list of inputs changed"
        return f"this release has a new '{node.stage.name}' stage"


def _short(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else text[:57] + "..."
