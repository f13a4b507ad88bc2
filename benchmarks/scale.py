"""Time and peak memory of each stage on a synthetic archive, with at most 256 open files a process.

python -m benchmarks.scale cifar10-gs 270000 --until ingest
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from benchmarks.archives import WRITERS

OPEN_FILES = 256


def peak_memory(command: list[str]) -> Counter[str]:
    """Run `command`, and give the largest resident megabytes of its driver and of any one of its workers."""
    peaks: Counter[str] = Counter()
    limit = (OPEN_FILES, OPEN_FILES)
    process = psutil.Popen(
        command,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limit),
    )
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            workers = [each for each in process.children(recursive=True) if each.name().startswith("ray::")]
            for role, each in [("driver_mb", process), *(("worker_mb", worker) for worker in workers)]:
                # The kernel's own high-water mark, so that no peak falls between two looks.
                kilobytes = int(Path(f"/proc/{each.pid}/status").read_text().split("VmHWM:")[1].split()[0])
                peaks[role] = max(peaks[role], kilobytes // 1000)
        time.sleep(0.5)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", choices=WRITERS)
    parser.add_argument("sizes", type=int, nargs="+", help="files or rows in the archive")
    parser.add_argument("--until", default="trace", choices=["ingest", "pad", "trace", "train"])
    parser.add_argument("--set", action="append", default=[], dest="overrides", help="as for hiddenprobe run")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            WRITERS[arguments.zoo](folder, size)
            zoo = {"name": arguments.zoo, "source": ".", "verify": False}
            document = {"zoo": zoo, "methods": ["hiddenprobe-cached"], "train": {"epochs": 1}}
            (folder / "scale.yaml").write_text(yaml.safe_dump(document))
            command = [
                sys.executable,
                "-m",
                "pipeline",
                "run",
                f"{folder}/scale.yaml",
                f"--root={folder}/root",
            ]
            peaks = peak_memory(
                [*command, f"--until={arguments.until}", *(f"--set={each}" for each in arguments.overrides)]
            )
            manifests = [json.loads(file.read_text()) for file in folder.glob("root/*/*/manifest.json")]
            stages = {
                each["stage"]: {
                    "seconds": round(each["seconds"], 1),
                    "mb": sum(f["size"] for f in each["files"].values()) // 10**6,
                }
                for each in sorted(manifests, key=lambda each: each["committed_at"])
            }
            print(json.dumps({"zoo": arguments.zoo, "size": size, **peaks, **stages}), flush=True)


if __name__ == "__main__":
    main()
