"""What the stage `rank` is given: the probes' labels, the known scores and the runs, read while planning."""

from typing import cast

from hiddenprobe.io.log import ReadingLog
from hiddenprobe.ranking.scores import check_direction, known_scores
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.zoo.folder.index import FolderIndex
from pipeline.config.experiment import Setup
from stages.rank import RankSpec


def rank_spec(setup: Setup, folder: FolderIndex | None) -> RankSpec:
    config, log = setup.rank, ReadingLog()
    assert config
    sources, labels = (folder.sources, folder.labels) if folder else ([], None)
    scores = known_scores(config.scores, config.target, sources, config.lower_is_better, log)
    if folder and labels and not (config.scores or config.target) and isinstance(labels.task, Regression):
        check_direction(folder.zoo.targets[0], config.lower_is_better)
        scores = {row.name: cast(float, row.label) for row in labels.rows}
    runs = {source.name: source.group for source in sources if source.group}
    runs |= {row.name: row.group for row in labels.rows if row.has_group} if labels else {}
    return RankSpec(config, bool(setup.probes.file), setup.probe_labels, scores, runs, log.warnings())
