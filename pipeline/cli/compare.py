"""The `compare` command."""

from collections.abc import Iterable, Mapping, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

from hiddenprobe.api.progress import counting_bar
from hiddenprobe.comparison import report, summary, tables
from hiddenprobe.comparison.comparing import Compared, TooFewNetworks, compare_networks
from hiddenprobe.comparison.neighbours import MEASURING
from hiddenprobe.comparison.observing import Observation
from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.core import outputs, user_code
from hiddenprobe.core.devices import cuda_fault
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import digest
from hiddenprobe.core.storage import Location
from hiddenprobe.io.find import distinct, find_any_networks, guess_config
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import lacks_settings
from hiddenprobe.io.sources import Source
from hiddenprobe.probes import fixed
from hiddenprobe.reports.audit import Audit, digests_of
from hiddenprobe.reports.pages import GENERATOR
from pipeline.cluster import distributed
from pipeline.planning.fingerprints import code_fingerprint
from pipeline.store.roots import open_root
from pipeline.terminal import Terminal, warn_on_stderr
from stages.compare.shards import observe_on_workers
from stages.jobs.files import Output
from stages.jobs.stage import Job


def run_compare(
    paths: Sequence[str],
    parent_paths: Sequence[str],
    settings: Mapping[str, Any],
    probes: str | None,
    output_name: str | None,
    on_ray: bool,
) -> None:
    """Compare every network that can be read, and then raise InputError if any could not."""
    terminal, output = Terminal(), _checked_output(output_name, on_ray)
    user_code.search([Path.cwd()])
    config, log = guess_config([*paths, *parent_paths], settings), ReadingLog()
    networks, parents = (find_any_networks(each, config, log) for each in (paths, parent_paths))
    networks = distinct(networks, parents)
    count_or_file = int(probes) if probes and probes.isdecimal() else probes
    prober = ResponseProber(config, count_or_file, "cpu" if on_ray or cuda_fault() else "cuda")

    work = None
    try:
        if on_ray and output:
            code = config.import_path and code_fingerprint(config.import_path, "--factory")
            work = open_root(str(output / f"work-{distributed.work_stamp(parents + networks, config, code)}"))
            compared = _compare_on_ray(networks, parents, prober, log, work, terminal)
        else:
            with counting_bar(prints_lines=True) as progress:
                compared = compare_networks(networks, parents, prober, log, progress)
    except TooFewNetworks:
        warn_on_stderr(log.warnings())
        log.raise_refusals("compared")
        raise
    warn_on_stderr(log.warnings() + compared.warnings)
    for line in summary.lines(compared.comparison):
        terminal.log(line)
    if output:
        sources = parents + networks
        record = Audit(config.given() | {"probes": probes or "default"}, digests_of(sources, [probes]))
        used = {member.name for member in compared.comparison.findings.members}
        record.add_log(log, (source.name for source in sources), used)
        record.warnings += compared.warnings
        outputs.write_together(output, report.files(compared.comparison, record))
    terminal.log(
        f"Report  {output / 'report.html'}" if output else "Add --output DIR for the tables and a report."
    )
    if work:
        work.delete()
    log.raise_refusals("compared")


def _compare_on_ray(
    networks: list[Source],
    parents: list[Source],
    prober: ResponseProber,
    log: ReadingLog,
    work: Location,
    terminal: Terminal,
) -> Compared:
    """Finished shards wait in the folder `work`, so the same command resumes after a crash."""
    if prober.runs_networks:  # so that every worker has the same probes
        prober.prepare([source for source in parents + networks if not lacks_settings(source, prober.config)])
    with distributed.on_ray(work, "compare", terminal, parents + networks) as context:

        def observe(
            prober: ResponseProber, sources: Iterable[Source], log: ReadingLog
        ) -> Iterable[Observation]:
            sources = list(sources)
            folder = work / distributed.work_stamp(
                sources, prober.config, digest(fixed.to_bytes(prober.bank))
            )
            job = Job("compare", prober, {}, Output(folder), folder)
            return observe_on_workers(job, context, prober, sources, log)

        def progress(activity: str, done: int, total: int | None) -> None:
            if activity == MEASURING:  # the shards have their own
                terminal.progress("compare", done / (total or 1), activity)

        return compare_networks(networks, parents, prober, log, progress, observe)


def _checked_output(name: str | None, on_ray: bool) -> Location | None:
    """Return the folder to write. It may hold an earlier comparison, and no other files of those names."""
    if not name:
        if on_ray:
            raise InputError("--distributed needs --output DIR, on storage that every node sees.")
        return None
    output = Location.of(name)
    recognisers = {"report.html": outputs.text_with(GENERATOR, report.TITLE)}
    for table, schema in tables.SCHEMAS.items():
        is_metric = methodcaller("startswith", tables.METRIC if schema is tables.TIMELINE else ())
        recognisers[f"{table}.parquet"] = outputs.table_of(schema, is_metric)
    outputs.check_replaceable(output, recognisers, "'compare' did not write it so. Choose another folder.")
    return output
