"""All that it takes to open what an earlier release stored. Readers call these, and rewrite no file.

Three more things must stay for the same reason. `arrow.numbers` reads a version 1 trace's `hidden`, which is
a list. The family "module" can still observe layers by `tap_rules` 1. And MLflow's logged models name the
module `hiddenprobe.training.pyfunc`.
"""

from typing import Any

import pyarrow as pa

Json = dict[str, Any]

# What a version 1 predictor was trained with, where it lacks a setting whose default is now another.
VERSION_1_SETTINGS: dict[str, Json] = {
    "hiddenprobe": {"head": "neural"},
    "hiddenprobe-cached": {"head": "neural"},
    "dws": {"xavier_init": False, "per_entry": False, "constant_inr_noise": False},
    "ng-gnn": {"graph_norm": False, "constant_inr_noise": False},
    "ng-t": {"constant_inr_noise": False},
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
    if description["format_version"] > 1:
        return description["settings"]
    return VERSION_1_SETTINGS.get(description["method"], {}) | description["settings"]


def architecture(fields: Json) -> Json:
    """A user's module that does not say by which rules its layers were chosen had the first."""
    return {"tap_rules": 1, **fields} if fields.get("family") == "module" else fields


def table_rows(rows: pa.Table, wanted_columns: list[str]) -> pa.Table:
    """Version 1 of the zoo and padded tables kept no network by reference."""
    if "weights_reference" in wanted_columns and "weights_reference" not in rows.column_names:
        return rows.append_column("weights_reference", pa.nulls(rows.num_rows, pa.string()))
    return rows


def run_tables(record: Json) -> Json:
    """Return the keys of a run's padded zoo and traces. The earliest records name them only as artifacts."""
    artifacts = record["artifacts"]
    return record.get("tables") or {
        stage: [artifacts[stage]["key"]] if stage in artifacts else [] for stage in ("pad", "trace")
    }
