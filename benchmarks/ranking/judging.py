"""A ranking's figures, given every network's true score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.ranking.evidence import Evidence
from hiddenprobe.ranking.result import Ranking
from hiddenprobe.ranking.running import run_networks
from hiddenprobe.tasks.metrics import kendall_tau

BATCHES, BATCH = 3, 5  # full evaluations come in batches
Figures = Iterator[tuple[str, float]]


def judged(title: str, ranking: Ranking, truth: np.ndarray) -> Figures:
    table = {name: ranking.table[name].to_numpy() for name in ranking.table.column_names}
    is_open = np.isnan(table["score"])
    yield f"tau, {title}", kendall_tau(truth[is_open], -table["rank"][is_open]) or 0
    yield f"regret in points, {title}", 100 * (truth.max() - truth[ranking.order[0]])
    yield f"coverage, {title}", ((table["low"] <= truth) & (truth <= table["high"]))[is_open].mean()
    yield f"width, {title}", (table["high"] - table["low"])[is_open].mean()
    yield f"the best is marked, {title}", table["may_be_best"][truth.argmax()]
    yield f"share marked, {title}", table["may_be_best"].mean()


def evaluations(title: str, ranking: Ranking, truth: np.ndarray, rng: np.random.Generator) -> Figures:
    chosen = rng.choice(len(truth), BATCHES * BATCH, replace=False)
    yield from judged(
        f"{title}, 15 random scores", ranking.with_scores({row: truth[row] for row in chosen}), truth
    )
    yield "regret in points, the best of 15 random", 100 * (truth.max() - truth[chosen].max())
    for _ in range(BATCHES):
        ranking = ranking.with_scores({row: truth[row] for row in ranking.suggest(BATCH)})
    yield from judged(f"{title}, 15 suggested scores", ranking, truth)


def without_inputs(
    sources: Iterable[Source], config: ArchitectureConfig, truth: np.ndarray, draws: int
) -> None:
    """Print what known scores alone give, with the hidden responses to random probes and without them."""
    networks = run_networks(sources, config, None, "cpu", ReadingLog()).networks
    outputs_only = [each._replace(hidden_summaries=()) for each in networks]
    for title, contenders in (("hidden responses too", networks), ("outputs alone", outputs_only)):
        ranking, figures = Ranking(Evidence(contenders, {}, False), {}, False), defaultdict(list)
        for seed in range(draws):
            for name, value in evaluations(title, ranking, truth, np.random.default_rng(seed)):
                figures[name].append(value)
        print(*(f"{name:70} {np.mean(values):.3f}" for name, values in sorted(figures.items())), sep="\n")
