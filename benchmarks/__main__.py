"""Time our training step beside a plain version of the published one, after checking that they agree."""

import argparse
import json
from typing import Any

import torch

from benchmarks import gpu
from benchmarks.steps import CASES, PairedSteps, matmul_rate, time_interleaved

SWEEP = "cached-sweep"
VARIANTS: dict[str, dict[str, Any]] = {"bfloat16": {"precision": "bfloat16"}, "compile": {"compile": True}}


def measure(name: str, device: torch.device, seconds: float, variant: str | None) -> dict[str, Any]:
    """Time one case against its baseline or, given a `variant`, against our own default step."""
    if name == SWEEP:
        from benchmarks.sweeps import cached_sweep

        return cached_sweep(device)
    steps = PairedSteps(CASES[name], device)
    steps.check()
    if variant:
        variant_steps = PairedSteps(CASES[name], device, **VARIANTS[variant])
        for _ in range(2):  # compiling is not timed
            variant_steps.ours()
        default, ours = time_interleaved([steps.ours, variant_steps.ours], device, seconds)
        return {"baseline_ms": default, "ours_ms": ours}
    flops = steps.flops()
    # The machine's rate is taken afresh, since that of a shared one drifts.
    theirs, ours = time_interleaved([steps.baseline, steps.ours], device, seconds)
    rate = matmul_rate(device)
    return {"baseline_ms": theirs, "ours_ms": ours, "matmul_share": flops / ours / rate, "gflops": rate / 1e6}


def measure_on_gpu(names: list[str], seconds: float, as_json: bool) -> None:
    device, rows = torch.device("cuda", torch.cuda.current_device()), []
    if not as_json:
        print(f"{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}\n{gpu.HEADER}")
    for name in names:
        rows.append({"case": name, **gpu.measure(name, device, seconds)})
        if not as_json:
            print(gpu.show(name, rows[-1]), flush=True)
    if as_json:
        print(json.dumps(rows, indent=1))


def main() -> None:
    names = [*CASES, SWEEP]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    on_cuda_only = ", ".join(name for name in gpu.GPU_CASES if name not in CASES)
    parser.add_argument(
        "cases",
        nargs="*",
        metavar="CASE",
        help=f"from {', '.join(names)}, and on CUDA {on_cuda_only}; all by default",
    )
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"]
    )
    parser.add_argument("--seconds", type=float, default=15, help="to spend on a case, at least")
    parser.add_argument(
        "--try", dest="variant", choices=VARIANTS, help="time this setting against our own step"
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.variant:
        names = list(CASES)
    elif arguments.device == "cuda":
        names = [*gpu.GPU_CASES, SWEEP]
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"unknown case {unknown.pop()}; choose from {', '.join(names)}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")

    if arguments.device == "cuda" and not arguments.variant and arguments.cases != [SWEEP]:
        if SWEEP in arguments.cases:
            parser.error(f"on CUDA, run {SWEEP} alone")
        measure_on_gpu(arguments.cases or list(gpu.GPU_CASES), arguments.seconds, arguments.json)
        return

    device, rows = torch.device(arguments.device), []
    torch.backends.cudnn.allow_tf32 = False
    if not arguments.json:
        print(f"{torch.get_num_threads()} threads on {device}")
        print(f"{'case':24} {'baseline ms':>12} {'ours ms':>10} {'ratio':>6}")
    for name in arguments.cases or names:
        row = {"case": name, **measure(name, device, arguments.seconds, arguments.variant)}
        ratio = row["baseline_ms"] / row["ours_ms"]
        rows.append(row | {"ratio": ratio})
        note = "baseline extrapolated from one epoch" if name == SWEEP else ""
        if "gflops" in row:
            note = f"{row['matmul_share']:.0%} of {row['gflops']:.0f} GFLOP/s in matrix products"
        if not arguments.json:
            print(
                f"{name:24} {row['baseline_ms']:12.1f} {row['ours_ms']:10.1f} {ratio:6.2f}  {note}",
                flush=True,
            )
    if arguments.json:
        print(json.dumps(rows, indent=1))


main()
