"""Time our training step beside a plain version of the published one, after checking that they agree."""

import argparse
import json

import torch

from benchmarks.steps import CASES, Steps, interleaved, matmul_rate


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"from {', '.join(CASES)}; all by default")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=8, help="to spend on a case, at least")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}; choose from {', '.join(CASES)}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")

    device, rows = torch.device(arguments.device), []
    torch.backends.cudnn.allow_tf32 = False
    rate = matmul_rate(device)
    if not arguments.json:
        print(f"{torch.get_num_threads()} threads on {device}; matrix products at {rate / 1e6:.0f} GFLOP/s")
        print(f"{'case':24} {'baseline ms':>12} {'ours ms':>10} {'ratio':>6} {'of matmul':>10}")
    for name in arguments.cases or CASES:
        steps = Steps(CASES[name], device)
        steps.check()
        flops = steps.flops()
        theirs, ours = interleaved([steps.baseline, steps.ours], device, arguments.seconds)
        share = flops / ours / rate
        rows.append(
            {
                "case": name,
                "baseline_ms": theirs,
                "ours_ms": ours,
                "ratio": theirs / ours,
                "matmul_share": share,
            }
        )
        if not arguments.json:
            print(f"{name:24} {theirs:12.1f} {ours:10.1f} {theirs / ours:6.2f} {share:10.0%}", flush=True)
    if arguments.json:
        print(json.dumps(rows, indent=1))


main()
