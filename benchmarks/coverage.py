"""How often the 90% interval holds a fresh run's accuracy, after a fit on a few runs with no groups given."""

import argparse
import json
import warnings

import numpy as np

import hiddenprobe
from benchmarks.training_runs import ARCHITECTURE, train_runs
from hiddenprobe.tasks.metrics import kendall_tau

FRESH_RUNS = 30


def measure(runs: int, epochs: int, shares_start: bool, seed: int) -> list[object]:
    """Return the coverage, the validation tau and the tau on fresh runs."""
    checkpoints = train_runs(runs + FRESH_RUNS, epochs, seed, shares_start=shares_start)
    _, states, accuracies = zip(*checkpoints, strict=True)
    count = runs * epochs
    predictor = hiddenprobe.fit(states[:count], accuracies[:count], ARCHITECTURE, seed=seed)
    found, truth = predictor.predict(states[count:]), np.array(accuracies[count:])
    coverage = np.nan if found.low is None else np.mean((found.low <= truth) & (truth <= found.high))
    return [coverage, predictor.scores["val"]["kendall_tau"], kendall_tau(truth, found.values)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[10, 30])
    parser.add_argument("--epochs", type=int, default=6, help="and checkpoints, of each run")
    parser.add_argument("--one-seed", action="store_true", help="start all runs from the same weights")
    parser.add_argument("--draws", type=int, default=40)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for runs in options.runs:
        draws = np.array(
            [measure(runs, options.epochs, options.one_seed, seed) for seed in range(options.draws)], float
        )
        has_interval = ~np.isnan(draws[:, 0])
        row = dict(
            zip(("coverage", "validation tau", "fresh tau"), np.nanmean(draws, 0).round(3), strict=True)
        )
        error = round(draws[has_interval, 0].std() / has_interval.sum() ** 0.5, 3)
        print(
            json.dumps(
                {"runs": runs, "with an interval": int(has_interval.sum()), **row, "coverage's error": error}
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
