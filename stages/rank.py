"""Rank a zoo's networks by their cached outputs, the probes' labels and any known scores."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from hiddenprobe.core.errors import InputError, listed
from hiddenprobe.core.settings import Settings, UserPath
from hiddenprobe.io.find import logs_by_name
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.probes import fixed
from hiddenprobe.probes.labels import ProbeTask
from hiddenprobe.zoo.inventory import Inventory
from stages.fitting.cached import cached_batches
from stages.fitting.fits import BANK_FILE
from stages.fitting.records import record_of
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import RankSummary, inventory_of


class RankConfig(Settings):
    scores: UserPath | None = Field(None, description="A table of known results, beside a column `file`.")
    target: str | None = Field(
        None,
        description="Their column, or else a metric in the runs' logs. With neither key, the scores are the "
        "labels of a folder zoo whose `target` is one number.",
    )
    lower_is_better: bool = Field(False, description="Whether the scores are a loss or an error.")
    task: ProbeTask | None = Field(None, description="What the networks' outputs are, if no labels say.")


@dataclass(frozen=True)
class RankSpec:
    config: RankConfig
    has_real_inputs: bool
    labels: list[list[float]] | None
    scores: Mapping[str, float]  # by file
    runs: Mapping[str, str]  # by network, where a table or a log names one
    warnings: list[str]


def run(job: Job[RankSpec], context: Context) -> RankSummary:
    from hiddenprobe.ranking import report
    from hiddenprobe.ranking.evidence import Evidence
    from hiddenprobe.ranking.result import Ranking
    from hiddenprobe.ranking.running import Contender, collected, contenders_in, with_runs
    from hiddenprobe.ranking.scores import matched_scores

    spec, log, runs = job.config, ReadingLog(), dict(job.config.runs)
    context.progress(job, 0, "ranking")

    def cached() -> Iterator[Contender]:
        for batch, rows in cached_batches(job.inputs["trace"]):
            names = rows["model_id"].to_pylist()
            if not job.labels:
                runs.update(zip(names, rows["group"].to_pylist(), strict=True))
            yield from contenders_in(batch, names)

    inventory = inventory_of(job.inputs["zoo"]) if job.labels else Inventory()
    contenders = collected(cached()) + [
        Contender(each.name) for each in inventory.unusable if each.has_diverged
    ]
    names = {each.name for each in contenders}
    if others := [facts.name for facts in inventory.networks if facts.name not in names]:
        raise InputError(
            f"rank: {listed(others, 3)} have other inputs, outputs or bases than the rest. Only networks "
            "for one task can be ranked together, so move those out."
        )
    logs = logs_by_name(job.labels.folder.sources, ReadingLog()) if job.labels else {}
    contenders = with_runs(sorted(contenders, key=lambda each: each.name), runs, inventory.networks, logs)
    labels = None if spec.labels is None else np.array(spec.labels)
    bank = fixed.from_bytes((job.inputs["probes"].folder / BANK_FILE).read())
    evidence = Evidence(contenders, bank, spec.has_real_inputs, labels, spec.config.task)
    scores = matched_scores(spec.scores, evidence.names, log)
    ranking = Ranking(evidence, scores, spec.config.lower_is_better)
    for warning in spec.warnings + log.warnings() + ranking.warnings:
        context.warn_once(warning)
    record = record_of(job, {"zoo": job.inputs["zoo"]}, names)
    record.warnings += spec.warnings + log.warnings()
    for name, content in report.files(ranking, record).items():
        job.output.write(name, content)
    return RankSummary(
        table=report.leaders(ranking, report.SHOWN),
        lines=report.findings(ranking),
        note=f"{len(contenders):,} networks",
    )


STAGE = Stage("rank", 2, run, makes_page=True)
