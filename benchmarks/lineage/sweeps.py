"""Find the resumed trials in Keras Tuner sweeps of MLPs, whose `tuner/trial_id` is hidden from `compare`."""

import argparse
import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np

import hiddenprobe


def anonymous_copy(sweep: Path, copy: Path) -> list[str]:
    """Copy each trial with its activation and nothing else of its log. Return their runs, in order."""
    runs = hiddenprobe.read_runs(sweep).to_pylist()
    trials = [row for row in runs if row["file"].endswith("/checkpoint.weights.h5")]
    for number, row in enumerate(trials):
        trial = copy / f"trial_{number:05d}"
        trial.mkdir()
        shutil.copy(sweep / row["file"], trial)
        values = {"activation": row.get("hparams.activation") or "relu"}
        (trial / "trial.json").write_text(json.dumps({"hyperparameters": {"values": values}}))
    return [row["group"] for row in trials]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lineage.sweeps", description=__doc__)
    parser.add_argument("sweeps", nargs="+", type=Path)
    warnings.simplefilter("ignore")
    for sweep in parser.parse_args().sweeps:
        with tempfile.TemporaryDirectory() as copy:
            runs = np.array(anonymous_copy(sweep, Path(copy)))
            is_true = np.triu(runs[:, None] == runs, 1)
            for architecture in (None, {"family": "mlp", "activation": "hparams.activation"}):
                table = hiddenprobe.compare(copy, architecture).networks
                family = table["family"].to_numpy()
                is_claimed = np.triu(family[:, None] == family, 1)
                print(
                    f"{sweep}, {'both witnesses' if architecture else 'weights'}: {len(runs)} networks, "
                    f"{(is_claimed & is_true).sum()} of {is_true.sum()} pairs found, "
                    f"{(is_claimed & ~is_true).sum()} false; relations {set(table['relation'].to_pylist())}"
                )


if __name__ == "__main__":
    main()
