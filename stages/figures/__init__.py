"""Redraw the paper's Figures 4 to 6, with a Ray task for each trial."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow, outputs
from hiddenprobe.core.storage import Location
from stages.figures.specs import FIGURES, RECOVERED, TrialKey

ERRORS = arrow.versioned(
    "recovery",
    1,
    [
        ("network", pa.string()),
        ("sees", pa.string()),
        ("probes", pa.int32()),
        ("seed", pa.int32()),
        ("error", pa.float64()),
    ],
)


def _trial(key: TrialKey) -> Any:
    import torch

    from hiddenprobe.recovery import trials

    torch.set_num_threads(1)
    arguments = key.sees == "hidden", key.probes, key.seed
    if key.network == "attention":
        return trials.attention_trial(*arguments)._asdict()
    return trials.mlp_trial(key.network, *arguments)._asdict()


def check_replaceable(folder: Location) -> None:
    """Refuse to replace files with the figures' names, unless an earlier `errors.parquet` is there."""
    names = ["errors.parquet", *(f"figure-{spec.number}.png" for spec in FIGURES.values())]
    recognisers = dict.fromkeys(names, outputs.beside(names[0], outputs.table_of(ERRORS)))
    outputs.check_replaceable(folder, recognisers, "was not drawn by hiddenprobe. Give another folder.")


def redraw(folder: Location, seeds: int, progress: Callable[[float], None]) -> list[list[str]]:
    """Write a picture for each figure and `errors.parquet`, and return the table of probe counts."""
    import ray

    from stages.figures.drawing import draw

    task = ray.remote(num_cpus=1)(_trial)
    keys = [
        TrialKey(name, *rest)
        for name, spec in reversed(FIGURES.items())  # the slowest first
        for rest in product(("outputs", "hidden"), spec.counts, range(seeds))
    ]
    waiting, results = {task.remote(key): key for key in keys}, {}
    while waiting:
        (done,), _ = ray.wait(list(waiting))
        results[waiting.pop(done)] = ray.get(done)
        progress(len(results) / len(keys))
    rows = [key._asdict() | {"error": results[key]["error"]} for key in sorted(keys)]
    pictures = {
        f"figure-{spec.number}.png": draw(name, spec, seeds, results) for name, spec in FIGURES.items()
    }
    outputs.write_together(folder, {"errors.parquet": pa.Table.from_pylist(rows, ERRORS), **pictures})
    table = [["network", "sees", "first exact at, by seed", "most seeds exact from"]]
    return table + [_counts(name, sees, seeds, results) for name in FIGURES for sees in ("hidden", "outputs")]


def _counts(name: str, sees: str, seeds: int, results: Mapping[TrialKey, Any]) -> list[str]:
    counts = FIGURES[name].counts
    exact = {
        count: [results[TrialKey(name, sees, count, seed)]["error"] < RECOVERED for seed in range(seeds)]
        for count in counts
    }
    first_exact = [
        next((str(count) for count in counts if exact[count][seed]), "never") for seed in range(seeds)
    ]
    is_mostly_exact = [2 * sum(exact[count]) > seeds for count in counts]
    steady = (count for index, count in enumerate(counts) if all(is_mostly_exact[index:]))
    return [FIGURES[name].title, sees, ", ".join(first_exact), str(next(steady, "never"))]
