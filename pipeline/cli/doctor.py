"""The `doctor` command: what this machine has, and whether the GPU's fast path works on it."""

import logging
import platform
import shutil
import subprocess
from importlib import metadata

import joblib
import torch

from hiddenprobe import __version__
from hiddenprobe.core.devices import cuda_fault
from hiddenprobe.core.errors import RunError
from hiddenprobe.core.units import format_bytes
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.registry import families
from hiddenprobe.training.self_test import RandomZoo, random_zoo, time_steps
from pipeline.terminal import Terminal

PACKAGES = ("torch", "triton", "ray", "pyarrow", "numpy", "mlflow")
# The published CNN readout is the only one that reads grid statistics and pre-activations.
CHECKED_METHODS = ("hiddenprobe", "hiddenprobe-cnn")
SETTINGS = {"size": "small", "probes": 16, "batch_size": 8}
NETWORKS = 32


def run_doctor() -> None:
    """Raise RunError if there is a GPU, and its fast path fails a check."""
    terminal, fault = Terminal(), cuda_fault()
    logging.getLogger("hiddenprobe.networks.agreement").setLevel(logging.ERROR)  # each failure is shown below
    _show_machine(terminal, fault)
    device = torch.device("cpu") if fault else torch.device("cuda", torch.cuda.current_device())
    rows, failures = [["family", "method", "check", "plain step, ms", "fast step, ms"]], []
    for family in families().values():
        if not (examples := list(family.examples())):
            continue
        zoo = random_zoo((examples * NETWORKS)[:NETWORKS], device)
        for method in CHECKED_METHODS:
            if family.name in (METHODS[method].families or families()):
                cells, failure = _check(family, zoo, method)
                rows.append([family.name, method, *cells])
                if failure:
                    failures.append(f"{family.name}, {method}: {failure}")
    terminal.table(rows)
    if fault:
        terminal.log("These steps ran on the CPU, without graphs. They say nothing of a GPU's speed.")
    if failures:
        raise RunError("\n".join(failures))


def _show_machine(terminal: Terminal, fault: str | None) -> None:
    terminal.log(f"hiddenprobe {__version__}, Python {platform.python_version()}, {platform.platform()}")
    terminal.log(", ".join(f"{package} {_version(package)}" for package in PACKAGES))
    terminal.log(f"CPUs: {joblib.cpu_count()}")
    terminal.log(f"NVIDIA driver: {_driver()}")
    if fault:
        terminal.log(f"No GPU: {fault}. Everything will run on the CPU.", "yellow")
        return
    terminal.log(f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}")
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        terminal.log(
            f"GPU {index}: {card.name}, {format_bytes(card.total_memory)}, sm_{card.major}{card.minor}"
        )


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _driver() -> str:
    if not (program := shutil.which("nvidia-smi")):
        return "none found"
    try:
        query = [program, "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.split()[0]
    except (subprocess.SubprocessError, OSError, IndexError):
        return "nvidia-smi does not answer"


def _check(family: Family, zoo: RandomZoo, method: str) -> tuple[list[str], str | None]:
    """Return the table's cells, and why the check failed if it did."""
    on_gpu = zoo.device.type == "cuda"
    seconds = 0.5 if on_gpu else 0
    plain = f"{time_steps(zoo, method, SETTINGS, False, seconds).milliseconds:.2f}"
    if family.has_gpu_kernels and not on_gpu:
        return ["needs a GPU", plain, ""], None
    fast = time_steps(zoo, method, SETTINGS, True, seconds)
    if fast.fallback:
        return ["FAILED", plain, ""], fast.fallback
    return ["passed", plain, f"{fast.milliseconds:.2f}"], None
