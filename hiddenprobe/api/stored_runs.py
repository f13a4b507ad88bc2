"""Find the tables that an experiment's last run left under a root."""

import os
from pathlib import Path, PurePath
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa

from hiddenprobe.core import arrow, migrations
from hiddenprobe.core.errors import InputError, check_version, listed, unknown
from hiddenprobe.core.paths import absolute_path
from hiddenprobe.core.run_records import Entry, RunRecord
from hiddenprobe.core.storage import Location
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.tasks.task import Task
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.table import LABELS

MANIFEST_VERSION = 1
ONE_VALUE = "is a study with several {}. Run one value of it with --set, and load that."


class StoredTables(NamedTuple):
    files: list[Location]
    summary: dict[str, Any]  # of their manifest


class StoredRun:
    """The padded zoo, its labels and its traces."""

    def __init__(self, experiment: str | os.PathLike[str], root: str | os.PathLike[str]) -> None:
        if not isinstance(experiment, str | os.PathLike):
            raise InputError(f"experiment: expected a name or a YAML file, not {experiment!r:.60}.")
        path, self.root = PurePath(experiment), Location.of(root)
        self.name = path.stem if path.suffix.lower() in (".yaml", ".yml") else path.name
        record = RunRecord(self.root, self.name)
        file = absolute_path(experiment) if path.name != self.name or len(path.parts) > 1 else None
        self.tables = migrations.run_tables(self._entry(record, file))
        self.source = record.located(self.tables.get("source"))
        if len(self.tables["pad"]) > 1:
            raise InputError(f"'{self.name}' {ONE_VALUE.format('zoos')}")
        (self.pad,) = self._manifests("pad") or self._refuse("pad")

    @property
    def task(self) -> Task:
        fields = self.tables.get("task")
        return stored_task(**fields) if fields else ZooInfo(**self.pad["summary"]["zoo"]).task

    def labels(self) -> pa.Table | None:
        """Return a folder zoo's labels as the run read them."""
        if not self.tables.get("labels"):
            return None
        return arrow.read([self.root / "pad" / self.pad["key"] / self.tables["labels"]], LABELS, LABELS.names)

    def networks(self) -> StoredTables:
        return self._tables(self.pad)

    def traces(self) -> StoredTables:
        """Of several captures, return the first that keeps every layer."""
        current = [
            trace for trace in self._manifests("trace") if trace["inputs"]["pad"] == self.pad["commit"]
        ]
        if len({trace["inputs"]["probes"] for trace in current}) > 1:
            raise InputError(f"'{self.name}' {ONE_VALUE.format('banks')}")
        current.sort(key=lambda trace: trace["summary"]["capture"]["layers"] is not None)
        return self._tables((current or self._refuse("trace"))[0])

    def _entry(self, record: RunRecord, file: Path | None) -> Entry:
        if not record.entries:
            names = [PurePath(other.name).stem for other in (self.root / "experiments").children()]
            hint = unknown("experiment", self.name, names) if names else "no experiment has run there."
            raise InputError(f"{self.root}: {hint}")
        files = list(filter(None, map(record.file_of, record.entries)))
        is_named = file is not None and file.exists()
        if not is_named and len(files) > 1:
            raise InputError(f"'{self.name}' may mean any of {listed(files)}. Give the path of one.")
        if entry := record.entry_of(file if is_named else None):
            return entry
        raise InputError(f"{file} has not run under {self.root}. {listed(files)}, of the same name, has.")

    def _manifests(self, stage: str) -> list[dict[str, Any]]:
        manifests = []
        for key in self.tables[stage]:
            file = self.root / stage / key / "manifest.json"
            if isinstance(manifest := file.read_json(), dict):
                check_version(str(file), manifest.get("format_version"), MANIFEST_VERSION)
                manifests.append(manifest)
        return manifests

    def _tables(self, manifest: dict[str, Any]) -> StoredTables:
        folder = self.root / manifest["stage"] / manifest["key"] / manifest["attempt"]
        files = [folder / name for name in sorted(manifest["files"]) if name.endswith(".parquet")]
        if not all(file.exists() for file in files):
            self._refuse(manifest["stage"])
        return StoredTables(files, manifest["summary"])

    def _refuse(self, stage: str) -> NoReturn:
        raise InputError(
            f"'{self.name}' has no finished '{stage}' stage under {self.root}. Run it with --until {stage}."
        )
