"""The true answers to the user's own probes, and how well a network's outputs match them.

N counts probes and C outputs. Classes are (N,) integers, and values are (N, C) real numbers.
"""

import os
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np

from hiddenprobe.core.errors import BAD_ARRAY_HEADER, InputError, describe_error, listed, unknown
from hiddenprobe.core.paths import expand_home
from hiddenprobe.io.tables.file_rows import file_name
from hiddenprobe.io.tables.label_tables import LabelTable, read_label_table
from hiddenprobe.io.tables.numbers import is_number, numbers
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.probes.given import image_files

ProbeTask = Literal["classification", "regression"]
TRUTH = {"true": 1, "false": 0}
SMALLEST_PROBABILITY = 1e-12
LOG_FLOOR = 0.02  # added to a probability, so that one confident mistake does not decide
USUAL_MARGIN = 3  # of the first class over the second, once logits are scaled


def checked_task(task: Any) -> ProbeTask | None:
    if task is not None and str(task) not in get_args(ProbeTask):
        raise InputError(f"task: {unknown('task', task, get_args(ProbeTask))}")
    return cast(ProbeTask | None, task)


def given_labels(labels: Any, probes: Any, setting: str = "probe_labels") -> np.ndarray:
    """Return (N, columns) numbers, from a list, an array or a file. A table may name a folder's images."""
    if probes is None or isinstance(probes, Integral):
        raise InputError(f"{setting}: they are the labels of your own probes, so give those too.")
    if isinstance(labels, str | os.PathLike):
        labels = _read(labels, probes, setting)
    elif hasattr(labels, "detach"):
        labels = labels.detach().cpu().double().numpy()
    try:
        array = np.array(labels, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{setting}: a class is the number of its output, from 0, and a value is a number "
            f"({describe_error(error)})."
        ) from None
    if not array.ndim or not array.size or not np.isfinite(array).all():
        raise InputError(f"{setting}: every probe needs a label that is a finite number.")
    return array.reshape(len(array), -1)


def checked_labels(
    labels: np.ndarray,
    count: int,
    architecture: Architecture | None,
    task: ProbeTask | None = None,
    setting: str = "probe_labels",
) -> np.ndarray:
    """Return `given_labels` as classes or as values, whichever suits the networks if they are known."""
    if len(labels) != count:
        raise InputError(f"{setting}: there are {len(labels):,} labels, but {count:,} probes.")
    columns, are_whole = labels.shape[1], bool((labels == labels.round()).all())
    if architecture and architecture.predicts == "likelihoods":
        raise InputError(
            f"{setting}: a language model is scored on the texts themselves. Leave the labels out, and end "
            "each text with its answer."
        )
    are_binary = bool(np.isin(labels, (0, 1)).all())
    is_one_hot = columns > 1 and are_binary and bool((labels.sum(1) == 1).all())
    outputs = architecture.outputs if architecture else None
    are_classes = is_one_hot or (
        columns == 1 and (are_binary if outputs == 1 else are_whole or bool(outputs))
    )
    if task == "regression" or not (task or are_classes):
        if outputs not in (None, columns):
            raise InputError(
                f"{setting}: each label has {columns} values, but the networks have {outputs} outputs."
            )
        return labels
    if columns > 1 and not (is_one_hot and outputs in (None, columns)):
        raise InputError(f"{setting}: expected one class for each probe, but each has {columns} numbers.")
    classes = labels.argmax(1) if is_one_hot else labels[:, 0]
    if outputs and len(others := np.setdiff1d(classes, np.arange(max(2, outputs)))):
        raise InputError(
            f"{setting}: unknown class {listed([f'{each:g}' for each in others], 3)}. "
            f"The networks' classes are 0 to {max(2, outputs) - 1}."
        )
    return classes.astype(np.int64)


def as_logits(output: np.ndarray) -> np.ndarray:
    """Return (N, classes), from logits or probabilities. A single output is that of class 1."""
    output = output.astype(np.float64)
    if output.min() < 0 or output.max() > 1:
        return output if output.shape[1] > 1 else np.hstack([np.zeros_like(output), output])
    probabilities = output if output.shape[1] > 1 else np.hstack([1 - output, output])
    return np.log(probabilities.clip(min=SMALLEST_PROBABILITY))


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def scaled_softmax(logits: np.ndarray) -> np.ndarray:
    """Return (N, classes) probabilities that no scaling of the logits changes."""
    top_two = np.sort(logits, 1)[:, -2:]
    return softmax(USUAL_MARGIN * logits / max(np.median(top_two[:, 1] - top_two[:, 0]), 1e-6))


def label_scores(output: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Return (N,) scores of one network's (N, C) outputs. Higher is better. The first is the usual one."""
    if labels.ndim == 2:
        errors, variance = output - labels, labels.var(0).mean() or 1
        squares, spreads = (np.square(each).mean(1) / variance for each in (errors, labels - labels.mean(0)))
        # The last term has a mean of 0. It carries the luck in the labels' own variance into the intervals.
        r2 = 1 - squares + squares.mean() * (spreads - spreads.mean())
        return {"r2": r2, "closeness": -np.abs(errors).mean(1) / variance**0.5}
    logits, rows = as_logits(output), np.arange(len(labels))
    scores = {"accuracy": (logits.argmax(1) == labels).astype(float)}
    for prefix, probabilities in (("", softmax(logits)), ("scaled_", scaled_softmax(logits))):
        of_truth = probabilities[rows, labels]
        scores[f"{prefix}true_probability"] = of_truth
        scores[f"{prefix}negative_brier"] = 2 * of_truth - 1 - np.square(probabilities).sum(1)
        scores[f"{prefix}log_probability"] = np.log(of_truth + LOG_FLOOR)
    return scores


def _read(file: str | os.PathLike[str], probes: Any, setting: str) -> Any:
    name = os.fsdecode(file)
    if name.lower().endswith(".npy"):
        try:
            return np.lib.format.open_memmap(expand_home(name), mode="r")
        except (*BAD_ARRAY_HEADER, EOFError, OSError) as error:
            raise InputError(f"{setting}: cannot read {name} as an array of numbers: {error}") from None
    table = read_label_table(name, ["label"], may_lack_header=True)
    columns = ["label"] if "label" in table.columns else [each for each in table.columns if each != "file"]
    by_column = [_numbers(table, column, setting) for column in columns]
    return [[values[line] for values in by_column] for line in _lines_in_order(table, probes)]


def _numbers(table: LabelTable, column: str, setting: str) -> dict[int, float]:
    cells = {line: row.get(column, "") for line, row in table.rows.items()}
    if all(str(cell).lower() in TRUTH for cell in cells.values()):
        return {line: TRUTH[str(cell).lower()] for line, cell in cells.items()}
    for line, cell in cells.items():
        if not is_number(cell):
            raise InputError(
                f"{setting}: {table.at(line)}: unknown class or value {cell!r:.60}. A class is the number "
                "of its output, from 0. Among other columns, the labels' is called 'label'."
            )
    return numbers(table, column, None)


def _lines_in_order(table: LabelTable, probes: Any) -> list[int]:
    """Return the line of each probe. Images are matched by the column `file`, if there is one."""
    if (
        "file" not in table.columns
        or not isinstance(probes, str | os.PathLike)
        or not (folder := expand_home(probes)).is_dir()
    ):
        return list(table.rows)
    line_of = {file_name(row.get("file"), folder.absolute()): line for line, row in table.rows.items()}
    names = [file_name(Path(file).relative_to(folder)) for file in image_files(folder)]
    if missing := [name for name in names if name not in line_of]:
        raise InputError(f"{table.file} has no label for {listed(missing, 3)}.")
    if len(table.rows) != len(names):
        raise InputError(f"{table.file} has {len(table.rows):,} labels, but there are {len(names):,} images.")
    return [line_of[name] for name in names]
