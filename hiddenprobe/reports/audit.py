"""What lets a colleague check a report: its command, settings, versions and inputs, and what was left out."""

import os
import platform
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError, warning_about
from hiddenprobe.core.hashes import hashes_of
from hiddenprobe.io.formats.zoo_table import ZooRows
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.networks import model_folders

PACKAGES = ("hiddenprobe", "torch", "numpy", "scipy", "pyarrow", "ray", "transformers", "peft", "onnxruntime")


@dataclass
class Audit:
    settings: Mapping[str, Any] = field(default_factory=dict)
    digests: Mapping[str, str] = field(default_factory=dict)  # by file
    left_out: list[tuple[str, str]] = field(default_factory=list)  # each file, with its reason
    warnings: list[str] = field(default_factory=list)

    def add_log(self, log: ReadingLog, given: Iterable[str], used: Collection[str]) -> None:
        """Take in what the log says of the networks that were `given`, of which some were `used`."""
        for clause, names in log.names_by_clause.items():
            if clause.startswith("networks ") or any(name in used for name in names):
                self.warnings += [warning_about(clause, names)] if names else []
            else:
                self.left_out += [(name, clause) for name in names]
        unused = dict.fromkeys(name for name in given if name not in used)
        for message in log.refusals:
            name, _, reason = message.partition(": ")
            if name not in unused:
                name, reason = next((each for each in unused if each in message), ""), message
            self.left_out.append((name, reason))


def versions() -> list[tuple[str, str]]:
    found = [("python", platform.python_version())]
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            found.append((package, version(package)))
    return found


def digests_of(sources: Sequence[Source], others: Iterable[str | Path | None] = ()) -> dict[str, str]:
    """Return a digest of each file of these checkpoints, and of other files or folders."""
    files: dict[str, Path] = {}
    for source in sources:
        own = _files_of(source)
        files |= {
            source.name if file == source.location else f"{source.name}: {file.name}": file for file in own
        }
    for name in filter(None, others):
        path = Path(name).expanduser()
        inside = sorted(path.rglob("*")) if os.path.isdir(path) else [path]
        files |= {str(name / file.relative_to(path)): file for file in inside if os.path.isfile(file)}
    files = {name: file for name, file in files.items() if os.access(file, os.R_OK)}
    hashes = hashes_of(list(files.values()))
    return {name: digest.hex()[:16] for name, digest in zip(files, hashes, strict=True)} | stamps_of(sources)


def stamps_of(sources: Iterable[Source]) -> dict[str, str]:
    """Return what stands for the digests of their files in buckets."""
    return {
        str(file): f"{stamp.size} {stamp.written_at}"
        for each in sources
        for file, stamp in each.objects.items()
    }


def _files_of(source: Source) -> list[Path]:
    location = source.location
    if isinstance(location, ZooRows):
        return [Path(location.file.path)] if location.file.is_local else []
    if isinstance(location, Path) and not location.is_absolute():  # its name on the Hub
        from hiddenprobe.networks.families.huggingface.hub import locate

        with suppress(InputError):
            return model_folders.model_files(locate(str(location))[0])
    return source.files()
