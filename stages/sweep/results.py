"""What a trial leaves in the work folder, and the artifact that is made of all of them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import RunError
from hiddenprobe.core.storage import Location
from stages.jobs.files import Output
from stages.jobs.stage import Curve, Trial

TRIALS = arrow.versioned(
    "trials",
    1,
    [("trial", pa.int32()), *((name, pa.string()) for name in ("state", "choice", "error"))]
    + [(name, pa.float64()) for name in ("score", "epochs", "seconds")],
)


@dataclass(frozen=True)
class TrialResult:
    """A trial at a pause, or at its end. It is stored as JSON under these names."""

    state: Literal["paused", "finished", "stopped", "failed"]
    merit: Sequence[float] = ()  # the task's selection score
    score: float | None = None
    epochs: float | None = None
    seconds: float | None = None
    curve: Curve = ()
    error: str | None = None
    warnings: Sequence[str] = ()

    @classmethod
    def read(cls, folder: Location, pause: int | None) -> Self | None:
        stored = (folder / result_name(pause)).read_json()
        return cls(**stored) if stored else None

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()


def result_name(pause: int | None) -> str:
    return f"result-{pause or 'end'}.json"


def best_trial(results: Mapping[int, TrialResult]) -> int:
    """The finished trial with the highest selection score; of equals, the first."""
    finished = [number for number in sorted(results) if results[number].state == "finished"]
    if not finished:
        first_error = next(filter(None, (results[number].error for number in sorted(results))), "")
        raise RunError(f"none of its {len(results)} trials finished. The first said: {first_error}")
    return max(finished, key=lambda number: tuple(results[number].merit))


def write_tables(
    output: Output,
    trials: Sequence[Trial],
    choices: Sequence[Mapping[str, Any]],
    results: Mapping[int, TrialResult],
) -> None:
    rows, curves = [], []
    for trial in trials:
        result = results[trial.number]
        facts = {name: getattr(result, name) for name in ("state", "error", "score", "epochs", "seconds")}
        rows.append({"trial": trial.number, "choice": json.dumps(choices[trial.number]), **facts})
        curves.append({**asdict(trial), "curve": result.curve})
    output.write("trials.parquet", pa.Table.from_pylist(rows, TRIALS))
    output.write("trials.json", json.dumps({"format_version": 1, "trials": curves}).encode())


def describe_outcome(results: Mapping[int, TrialResult], best: int, chosen: Mapping[str, Any]) -> str:
    states = Counter(results[number].state for number in sorted(results))
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    settings = ", ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in chosen.items()
    )
    score = results[best].score
    return f"trials: {counts}; chose {settings}" + ("" if score is None else f" (validation {score:.3f})")
