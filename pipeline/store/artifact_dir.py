"""Artifacts under a root: `<root>/<stage>/<key>/`.

Files go to a fresh attempt folder, and `manifest.json`, written last, commits them. No folder is ever
renamed, so the same steps work on an object store.
"""

import platform
import re
import uuid
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

from hiddenprobe.core.errors import check_version
from hiddenprobe.core.storage import Location
from pipeline.planning.nodes import Node, provenance_of
from stages.jobs.files import Artifact, Output, StoredFile
from stages.jobs.stage import Job, Success
from stages.workers.failures import Failure

FORMAT_VERSION = 1

Manifest = dict[str, Any]


def _new_id() -> str:
    return uuid.uuid4().hex[:12]


def _commits(inputs: Mapping[str, Artifact]) -> dict[str, str]:
    return {role: artifact.commit for role, artifact in inputs.items()}


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("hiddenprobe", "torch", "ray", "pyarrow", "numpy"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # a job's uploaded copy of this project is not installed
            versions[package] = "unknown"
    return versions


class ArtifactDir:
    """One key's folder. Call the methods that write only while holding its lease."""

    def __init__(self, root: Location, stage: str, key: str) -> None:
        self.folder = root / stage / key

    def manifest(self) -> Manifest | None:
        """Return the manifest, or None if it is absent or damaged."""
        file = self.folder / "manifest.json"
        manifest = file.read_json()
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            return None
        check_version(str(file), manifest["format_version"], FORMAT_VERSION)
        try:
            self.artifact(manifest)
        except (LookupError, TypeError, AttributeError):
            return None
        return manifest if {"inputs", "work"} <= manifest.keys() else None

    def work(self) -> dict[str, Any] | None:
        """Return the `folder` that an unfinished attempt resumes from, with its `inputs`' commits."""
        work = (self.folder / "work.json").read_json()
        if isinstance(work, dict) and "inputs" in work and re.fullmatch(r"work-\w+", str(work.get("folder"))):
            return work
        return None

    def artifact(self, manifest: Manifest) -> Artifact:
        files = {name: StoredFile(**stored) for name, stored in manifest["files"].items()}
        folder = self.folder / manifest["attempt"]
        return Artifact(
            manifest["stage"], manifest["commit"], folder, files, manifest["summary"], manifest["seconds"]
        )

    def failure(self) -> str | None:
        failure = (self.folder / "failure.json").read_json()
        return failure.get("message") if isinstance(failure, dict) else None

    def open_job(self, node: Node, inputs: Mapping[str, Artifact], force: bool) -> Job[Any]:
        """Start an attempt. It resumes an earlier one's work if that read the very same inputs."""
        work, reads = self.work(), _commits(inputs)
        if node.reads.stamps:
            reads["files"] = node.reads.stamp()
        if force or not work or work["inputs"] != reads:
            work = {"folder": f"work-{_new_id()}", "inputs": reads}
            (self.folder / "work.json").write_json(work)
        output = Output(self.folder / f"attempt-{_new_id()}")
        folder, provenance = (
            self.folder / work["folder"],
            provenance_of(node) if node.stage.makes_page else None,
        )
        return Job(node.name, node.config, inputs, output, folder, node.labels, node.zoo_source, provenance)

    def commit(self, node: Node, job: Job[Any], success: Success, force: bool) -> Artifact:
        node.reads.check_untouched()
        output = job.output
        for stray in output.folder.sizes().keys() - output.files.keys():
            (output.folder / stray).delete()
        files = {name: asdict(output.files[name]) for name in sorted(output.files)}
        # Repairing a damaged artifact to the very same bytes leaves its dependants valid.
        old = self.manifest()
        is_repair = old and not force and (old["files"], old["inputs"]) == (files, _commits(job.inputs))
        repaired = old if is_repair else None
        manifest = {
            "format_version": FORMAT_VERSION,
            "stage": node.stage.name,
            "stage_version": node.stage.version,
            "key": node.key,
            "commit": repaired["commit"] if repaired else _new_id(),
            "committed_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "attempt": output.folder.name,
            "work": repaired["work"] if repaired else job.work.name,
            "seconds": success.seconds,
            "settings": node.settings,
            "inputs": _commits(job.inputs),
            "input_keys": {role: upstream.key for role, upstream in node.inputs.items()},
            "versions": _versions(),
            "summary": success.summary.model_dump(mode="json"),
            "files": files,
        }
        (self.folder / "manifest.json").write_json(manifest)
        (self.folder / "failure.json").delete()
        if not node.stage.keeps_work:
            (self.folder / "work.json").delete()
            job.work.delete()
        return self.artifact(manifest)

    def fail(self, job: Job[Any], failure: Failure) -> None:
        """Record why, and keep the work folder for the next run."""
        job.output.folder.delete()
        (self.folder / "failure.json").write_json({"message": failure.message, "details": failure.details})
