"""The `rank` command."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hiddenprobe.core import arrow, outputs, user_code
from hiddenprobe.core.devices import cuda_fault, usable_device
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.find import distinct, find_networks, guess_config
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.probes.labels import checked_task, given_labels
from hiddenprobe.ranking import report
from hiddenprobe.ranking.evidence import Evidence
from hiddenprobe.ranking.ranked import RANKING
from hiddenprobe.ranking.result import Ranking
from hiddenprobe.ranking.running import run_networks
from hiddenprobe.ranking.scores import known_scores, matched_scores
from hiddenprobe.ranking.signals import SIGNALS
from hiddenprobe.reports.audit import Audit, digests_of
from hiddenprobe.reports.pages import GENERATOR
from pipeline.terminal import Terminal, warn_on_stderr


def run_rank(
    paths: Sequence[str],
    settings: Mapping[str, Any],
    probes: str | None,
    labels_file: str | None,
    scores_file: str | None,
    target: str | None,
    lower_is_better: bool,
    task_name: str | None,
    device_name: str | None,
    output_name: str | None,
) -> None:
    """Rank every network that can be read, and then raise InputError if any could not."""
    output, task = _checked_output(output_name), checked_task(task_name)
    device = usable_device(device_name or ("cpu" if cuda_fault() else "cuda"))
    user_code.search([Path.cwd()])
    config, log = guess_config(paths, settings), ReadingLog()
    sources = distinct(find_networks(paths, config, log, with_logs=bool(target and not scores_file)), [])
    labels = given_labels(labels_file, probes, "--probe-labels") if labels_file else None
    scores = known_scores(scores_file, target, sources, lower_is_better, log)

    ran = run_networks(sources, config, probes, device, log, labels, task)
    try:
        evidence = Evidence(ran.networks, ran.bank, ran.has_real_inputs, labels, task)
    except InputError:
        warn_on_stderr(log.warnings())
        log.raise_refusals("ranked")
        raise
    ranking = Ranking(evidence, matched_scores(scores, evidence.names, log), lower_is_better)
    warn_on_stderr(log.warnings() + ran.warnings + ranking.warnings)
    terminal = Terminal()
    terminal.table(report.leaders(ranking, report.SHOWN))
    for line in report.findings(ranking):
        terminal.log(line)
    if output:
        options = {"probes": probes or "random", "target": target, "lower_is_better": lower_is_better}
        options |= {"task": task, "device": str(device)}
        record = Audit(config.given() | options, digests_of(sources, [probes, labels_file, scores_file]))
        record.add_log(log, (source.name for source in sources), set(evidence.names))
        record.warnings += ran.warnings
        outputs.write_together(output, report.files(ranking, record))
    terminal.log(
        f"Report  {output / 'report.html'}"
        if output
        else "Add --output DIR for the whole table and a report."
    )
    log.raise_refusals("ranked")


def _checked_output(name: str | None) -> Location | None:
    """Return the folder to write. It may hold an earlier ranking, to which the user has added nothing."""
    if not name:
        return None
    output = Location.of(name)

    is_table = outputs.table_of(RANKING, SIGNALS.__contains__)

    def is_its_csv(file: Location) -> bool:
        table = output / "ranking.parquet"
        return (
            table.exists()
            and is_table(table)
            and file.read() == report.csv_of(arrow.read([table], RANKING, arrow.column_names(table)))
        )

    recognisers = {
        "ranking.parquet": is_table,
        "ranking.csv": is_its_csv,
        "report.html": outputs.text_with(GENERATOR, report.TITLE),
    }
    outputs.check_replaceable(output, recognisers, "'rank' did not write it so. Choose another folder.")
    return output
