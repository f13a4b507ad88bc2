"""Time and peak memory of each stage on a synthetic archive, with at most 256 open files a process.

`trace` and `train` run on one worker, and are also given as a fraction of their bare arithmetic's rate.

    python -m benchmarks.scale cifar10-gs 27000 270000
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks import bare
from benchmarks.archives import WRITERS
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.capture import Capture
from stages.fitting.fits import BANK_FILE

MAX_OPEN_FILES = 256
STAGES = ["ingest", "pad", "trace", "train"]
RATED_STAGES = ("trace", "train")


def peak_memory(command: list[str]) -> Counter[str]:
    """Run `command`, and return the peak resident megabytes of its driver and of any one worker."""
    peaks: Counter[str] = Counter()
    limit = (MAX_OPEN_FILES, MAX_OPEN_FILES)
    process = psutil.Popen(
        command,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limit),
    )
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            workers = [
                child for child in process.children(recursive=True) if child.name().startswith("ray::")
            ]
            for role, measured in [("driver_mb", process), *(("worker_mb", worker) for worker in workers)]:
                # The kernel's own high-water mark, so that no peak falls between two looks.
                kilobytes = int(
                    Path(f"/proc/{measured.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                )
                peaks[role] = max(peaks[role], kilobytes // 1000)
        time.sleep(0.5)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peaks


def _rates(stage: str, manifests: dict[str, Any], folders: dict[str, Location]) -> tuple[float, float]:
    """Return networks a second: the stage's once it has started, and that of its bare arithmetic."""
    summary, splits = manifests[stage]["summary"], manifests["pad"]["summary"]["splits"]
    if stage == "trace":
        bank, capture = folders["probes"] / BANK_FILE, Capture(**summary["capture"])
        return sum(splits.values()) / summary["span_seconds"], bare.forward_rate(
            folders["pad"], bank, capture
        )
    rate = splits["train"] * summary["settings"]["epochs"] / summary["train_seconds"]
    return rate, bare.step_rate(folders["train"], folders["trace" if summary["mode"] == "cached" else "pad"])


def measure(experiment: Path, stage: str, overrides: Sequence[str], repeats: int) -> dict[str, Any]:
    """Run the pipeline up to `stage`. Rates are the best of `repeats`, since noise only lowers them."""
    root, rates = experiment.parent / "root", []
    options = [str(experiment), f"--root={root}", *(f"--set={override}" for override in overrides)]
    for repeat in range(repeats if stage in RATED_STAGES else 1):
        selection = [f"--only={stage}", "--force"] if repeat else [f"--until={stage}"]
        peaks = peak_memory([sys.executable, "-m", "pipeline", "run", *options, *selection])
        status = json.loads(
            subprocess.check_output([sys.executable, "-m", "pipeline", "status", *options, "--json"])
        )
        folders = {
            row["name"]: Location.of(row["path"]) for row in status["stages"] if row["state"] == "done"
        }
        manifests = {file.parts[-3]: json.loads(file.read_text()) for file in root.glob("*/*/manifest.json")}
        if stage in RATED_STAGES:
            rates.append(_rates(stage, manifests, folders))
    megabytes = sum(file["size"] for file in manifests[stage]["files"].values()) // 10**6
    row = {"stage": stage, "seconds": round(manifests[stage]["seconds"], 1), "mb": megabytes, **peaks}
    if stage == "train":
        row["result"] = manifests[stage]["summary"]["note"]
    if rates:
        stage_rate, bare_rate = map(max, zip(*rates, strict=True))
        row |= {"per_second": round(stage_rate, 1), "of_bare": round(stage_rate / bare_rate, 2)}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", choices=WRITERS)
    parser.add_argument("sizes", type=int, nargs="+", help="files or rows in the archive")
    parser.add_argument("--stages", nargs="+", default=STAGES, choices=STAGES)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--method", default="hiddenprobe-cached", help="to train for an epoch")
    parser.add_argument("--set", action="append", default=[], dest="overrides", help="as for hiddenprobe run")
    arguments = parser.parse_args()
    document = {
        "zoo": {"name": arguments.zoo, "source": ".", "verify": False},
        "methods": [arguments.method],
        "train": {"epochs": 1},
        "resources": {"trace": {"parallel": 1, "cpus": 1}, "train": {"cpus": 1}},
    }
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as name:
            WRITERS[arguments.zoo](Path(name), size)
            (experiment := Path(name) / "scale.yaml").write_text(yaml.safe_dump(document))
            for stage in arguments.stages:
                row = measure(experiment, stage, arguments.overrides, arguments.repeats)
                print(json.dumps({"zoo": arguments.zoo, "size": size, **row}), flush=True)


if __name__ == "__main__":
    main()
