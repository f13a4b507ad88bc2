"""Download a published zoo's files in parallel parts, or check the ones that a user already has."""

from __future__ import annotations

import hashlib
import json
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from hiddenprobe.core.units import format_bytes
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.published.sources import PublishedFile
from stages.fetch.checks import FileCheck
from stages.jobs.files import Output, check_space
from stages.jobs.shards import run_shards
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import FetchSummary
from stages.workers.resources import FetchWorkers
from stages.workers.worker import Worker

if TYPE_CHECKING:
    from stages.fetch.download import RemoteFile


def sources_of(zoo: PublishedZoo) -> list[PublishedFile]:
    if not zoo.mirror:
        return list(zoo.files)
    return [replace(source, urls=(f"{zoo.mirror.rstrip('/')}/{quote(source.name)}",)) for source in zoo.files]


def describe_sources(zoo: PublishedZoo) -> str:
    return "".join(f"\n  {source.name}  from {source.urls[0]}" for source in zoo.files)


def run(job: Job[PublishedZoo], context: Context) -> FetchSummary:
    records = _check_users_files(job, context) if job.config.source else _download(job, context)
    job.output.write("sources.json", json.dumps({"format_version": 1, "files": records}, indent=1).encode())
    size, verified = (sum(record[field] for record in records.values()) for field in ("size", "verified"))
    note = f"{format_bytes(size)}; {verified} of {len(records)} files checked against a published digest"
    return FetchSummary(files=records, note=note)


def _check_users_files(job: Job[PublishedZoo], context: Context) -> dict[str, Any]:
    records = {}
    for index, source in enumerate(job.config.files):
        file = Location.of(job.config.source or "") / source.name
        context.progress(job, index / len(job.config.files), f"checking {source.name}")
        check = FileCheck(source, file.size() or 0, job.config.verify)
        deque(check.watch(file.chunks()), maxlen=0)
        if problem := check.problem():
            raise InputError(f"{file}: {problem}.")
        records[source.name] = check.record()
    return records


def _download(job: Job[PublishedZoo], context: Context) -> dict[str, Any]:
    zoo, settings = job.config, context.resources.fetch
    advice = "Run again to resume. Or put these in one folder, and add --set zoo.source=FOLDER:"
    advice += describe_sources(zoo)
    remotes = {source: _inspect(source, settings, advice) for source in sources_of(zoo)}
    total = sum(remote.size or 0 for remote in remotes.values())
    context.log(f"{job.name}: {format_bytes(total)} to download")
    check_space(job.work, 2 * total)  # the parts, and the files that they are joined into

    shards_by_source = {
        source: _parts(source, remote, int(settings.part_mb * 2**20) or 1)
        for source, remote in remotes.items()
    }
    all_shards = dict(chain.from_iterable(file_shards.items() for file_shards in shards_by_source.values()))
    receipts = run_shards(
        job, context, partial(_download_part, settings, advice), all_shards, "fetch", publish=False
    )

    records: dict[str, Any] = {}
    request = context.executor.request("fetch")
    for source, names in shards_by_source.items():
        context.progress(job, 1, f"joining and checking {source.name}")
        parts = [receipts[name].output for name in names]
        join = partial(_join, zoo.verify, advice, Output(job.output.folder))
        ((output, records[source.name]),) = context.executor.map(join, [(source, parts)], request)
        job.output.files |= output.files
    return records


def _join(
    verify: bool, advice: str, output: Output, worker: Worker, download: tuple[PublishedFile, list[Output]]
) -> tuple[Output, dict[str, Any]]:
    """Join one file's parts into `output`, and check the whole."""
    source, parts = download
    check = FileCheck(source, sum(part.files["part"].size for part in parts), verify)
    chunks = chain.from_iterable((part.folder / "part").chunks() for part in parts)
    output.write_chunks(source.name, check.watch(chunks))
    if problem := check.problem():
        for part in parts:  # so that the next run does not resume from bad bytes
            part.folder.delete()
        raise RunError(f"{source.name}: {problem}. {advice}")
    return output, check.record()


def _inspect(source: PublishedFile, settings: FetchWorkers, advice: str) -> RemoteFile:
    from stages.fetch.download import Client, HostError

    causes = []
    for url in source.urls:
        try:
            return Client(settings).inspect(url)
        except HostError as error:
            causes.append(str(error).rstrip("."))
    raise RunError(f"cannot download {source.name}: {'; '.join(causes)}. {advice}")


def _parts(
    source: PublishedFile, remote: RemoteFile, part_bytes: int
) -> dict[str, tuple[str, RemoteFile, range | None]]:
    """Return a file's parts. Their names hold its version, so those of an older one are never reused."""
    stem = f"{source.name}-{hashlib.sha256(f'{remote.size} {remote.etag}'.encode()).hexdigest()[:8]}"
    if not remote.ranges or not remote.size:
        return {stem: (source.name, remote, None)}
    spans = [
        range(start, min(start + part_bytes, remote.size)) for start in range(0, remote.size, part_bytes)
    ]
    return {f"{stem}-{span.start}-{span.stop}": (source.name, remote, span) for span in spans}


def _download_part(
    settings: FetchWorkers,
    advice: str,
    name: str,
    shard: tuple[str, RemoteFile, range | None],
    output: Output,
) -> None:
    from stages.fetch.download import Client, HostError

    (file, remote, span), client = shard, Client(settings)
    try:
        if span:
            output.write("part", client.part(remote, span.start, span.stop))
        else:
            client.retrying(lambda: output.write_chunks("part", client.whole(remote)))
    except HostError as error:
        raise RunError(f"cannot download {file}: {str(error).rstrip('.')}. {advice}") from None


STAGE = Stage("fetch", 1, run, needs=lambda zoo: None if zoo.source else "fetch")
