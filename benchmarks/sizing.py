"""Estimate the disk space of the paper's benchmarks, and the time of one HiddenProbe fit on this machine."""

import argparse
import copy
import math
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.steps import CASES, PairedSteps, wild_park_cnn
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.families.cnn.architecture import small_cnn
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.networks.families.transformer.architecture import NETWORKS
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.zoo.published.settings import CifarInr, PublishedZoo, SmallCnnZoo, ThingiSdf, TransformerZoo
from pipeline.config.experiment import load
from pipeline.config.yaml_config import packaged


def draw_architecture(zoo: PublishedZoo, rng: np.random.Generator) -> Architecture:
    if isinstance(zoo, TransformerZoo):
        return NETWORKS[zoo.task]
    if isinstance(zoo, SmallCnnZoo):
        return small_cnn(1, zoo.side, str(rng.choice(["relu", "tanh"])), 10)
    return wild_park_cnn(rng) if zoo.family == "cnn" else siren(3 if isinstance(zoo, CifarInr) else 1, 0)


def activation_bytes(steps: PairedSteps) -> int:
    """Return the bytes that a step saves for its backward pass on the GPU path, from a dry run."""
    storages = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        storages[id(storage)] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        copy.deepcopy(steps.predictor).to("meta")(steps.batch.to("meta"), steps.labels.to("meta"))
    return sum(storage.nbytes() for storage in storages.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizing", description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = torch.device(parser.parse_args().device)
    header = [
        "Benchmark",
        "Networks",
        "Zoo, GB",
        "Padded, GB",
        "Activations, GB",
        "Steps",
        "Step, s",
        "Hours",
    ]
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for name in packaged():
        setup = next(iter(load(name).setups().values()))
        if not isinstance(zoo := setup.zoo, PublishedZoo) or isinstance(zoo, ThingiSdf):
            continue
        counts = {count.what: count.most for count in zoo.counts}
        total = (
            counts.get("networks")
            or counts.get("runs")
            or sum(counts[split] for split in ("train", "val", "test"))
        )
        rng = np.random.default_rng(0)
        sample = [draw_architecture(zoo, rng) for _ in range(500)]
        padding = choose_padding(Counter(sample), setup.pad.max_waste)
        sizes = [
            [architecture.size, sum(map(math.prod, padding.slots(architecture)))] for architecture in sample
        ]
        unpadded, padded = np.mean(sizes, 0) * 4 * total / 1e9

        method = setup.methods[0]
        settings, overrides = method.settings, method.dump() | {"precision": "float32"}
        case = replace(
            CASES["cnn-probegen"],
            method=method.name,
            classes=zoo.classes,
            architecture=partial(draw_architecture, zoo),
        )
        steps = PairedSteps(case, device, settings.batch_size, **overrides)
        steps.ours()
        start, step_count = time.perf_counter(), 0
        while time.perf_counter() - start < 1:
            steps.ours()
            steps.labels.cpu()  # waits for a GPU
            step_count += 1
        seconds = (time.perf_counter() - start) / step_count
        total_steps = settings.steps or (settings.epochs or 0) * math.ceil(
            counts["train"] / settings.batch_size
        )
        cells = [
            f"`{name}`",
            f"{total:,}",
            f"{unpadded:.1f}",
            f"{padded:.1f}",
            f"{activation_bytes(steps) / 1e9:.1f}",
            f"{total_steps:,}",
            f"{seconds:.2g}",
        ]
        print("| " + " | ".join([*cells, f"{total_steps * seconds / 3600:.1f}"]) + " |", flush=True)


if __name__ == "__main__":
    main()
