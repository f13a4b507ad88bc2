"""All that it takes to open what an earlier release stored. Readers call these, and rewrite no file.

Four more things must stay for the same reason. `arrow.numbers` reads a version 1 trace's `hidden`, which is
a list. The family "module" can still observe layers by `tap_rules` 1, and "huggingface" a sentence model
by `rules` 1. And MLflow's logged models name the module `hiddenprobe.training.pyfunc`.
"""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

Json = dict[str, Any]

# What predictors up to each version were trained with, where they lack a setting that has a new default.
FORMER_SETTINGS: dict[int, dict[str, Json]] = {
    1: {
        "hiddenprobe": {"head": "neural"},
        "dws": {"xavier_init": False, "per_entry": False, "constant_inr_noise": False},
        "ng-gnn": {"graph_norm": False, "constant_inr_noise": False},
        "ng-t": {"constant_inr_noise": False},
    },
    2: {"hiddenprobe": {"output_columns": None}},
}
# The names in an unfinished fit's state file, where they are not the code's.
ADAM_NAMES = {"exp_avg": "mean", "exp_avg_sq": "square", "max_exp_avg_sq": "peak"}
SCHEDULER_NAMES = {"lr_reductions": "cuts", "bad_evaluations": "stalled", "best_score": "peak"}
HISTORY_NAMES = {
    "best_selection_score": "best_merit",
    "paused_selection_score": "paused_merit",
    "best_weights": "best",
    "loss_sum": "loss",
}


def method_settings(description: Json) -> Json:
    """Return the settings of the method that a `predictor.json` describes."""
    former: Json = {}
    for version, settings in FORMER_SETTINGS.items():
        if description["format_version"] <= version:
            former |= settings.get(description["method"].removesuffix("-cached"), {})
    return former | description["settings"]


def predictor_weights(description: Json, weights: Json) -> Json:
    """A kernel head of version 2 has no ranks of its label, and nothing to tell a new kind of network by."""
    examples = weights.get("model.readout.examples")
    if (
        description["format_version"] > 2
        or description["settings"].get("head") != "kernel"
        or examples is None
    ):
        return weights
    return weights | {f"model.readout.{name}": examples.new_empty(0).float() for name in ("knots", "limits")}


def architecture(fields: Json) -> Json:
    """A network that does not say by which rules it was observed had the first."""
    key = {"module": "tap_rules", "huggingface": "rules"}.get(fields.get("family", ""))
    return {key: 1, **fields} if key else fields


def first_model_files(folder: Path) -> list[Path]:
    """Return the files of a Hugging Face folder that a reference without `rules` is a digest of."""
    weights = r"(adapter_model|model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
    names = sorted(file.name for file in folder.iterdir())
    configs = [name for name in ("config.json", "adapter_config.json") if name in names]
    return [folder / name for name in configs + [name for name in names if re.fullmatch(weights, name)]]


def table_rows(rows: pa.Table, wanted_columns: list[str]) -> pa.Table:
    """Version 1 of the tables kept no network by reference, and had hidden responses as typed lists."""
    for name in ("weights_reference", "hidden_dtype"):
        if name in wanted_columns and name not in rows.column_names:
            rows = rows.append_column(name, pa.nulls(rows.num_rows, pa.string()))
    return rows


def run_tables(record: Json) -> Json:
    """Return the keys of a run's padded zoo and traces. The earliest records name them only as artifacts."""
    artifacts = record["artifacts"]
    return record.get("tables") or {
        stage: [artifacts[stage]["key"]] if stage in artifacts else [] for stage in ("pad", "trace")
    }
