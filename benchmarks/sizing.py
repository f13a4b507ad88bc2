"""What each published benchmark takes: its disk, and one fit of HiddenProbe at this machine's rate."""

import argparse
import copy
import math
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.steps import CASES, Steps, wild_park_cnn
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.families.cnn.architecture import small_cnn
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.networks.families.transformer.architecture import NETWORKS
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.zoo.published.settings import CifarInr, PublishedZoo, SmallCnnZoo, TransformerZoo
from pipeline.config.experiment import load
from pipeline.config.yaml_config import packaged


def draw(zoo: PublishedZoo, rng: np.random.Generator) -> Architecture:
    if isinstance(zoo, TransformerZoo):
        return NETWORKS[zoo.task]
    if isinstance(zoo, SmallCnnZoo):
        return small_cnn(1, zoo.side, str(rng.choice(["relu", "tanh"])), 10)
    return wild_park_cnn(rng) if zoo.family == "cnn" else siren(3 if isinstance(zoo, CifarInr) else 1, 0)


def activation_bytes(steps: Steps) -> int:
    """What a step keeps for its backward pass on the GPU path, counted without running it."""
    kept = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        kept[id(storage)] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        copy.deepcopy(steps.predictor).to("meta")(steps.batch.to("meta"), steps.labels.to("meta"))
    return sum(storage.nbytes() for storage in kept.values())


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
        setup = next(iter(load(name).setups.values()))
        if not isinstance(zoo := setup.zoo, PublishedZoo):
            continue
        counts = {count.what: count.most for count in zoo.counts}
        total = (
            counts.get("networks")
            or counts.get("runs")
            or sum(counts[split] for split in ("train", "val", "test"))
        )
        rng = np.random.default_rng(0)
        sample = [draw(zoo, rng) for _ in range(500)]
        padding = choose_padding(Counter(sample), setup.pad.max_waste)
        sizes = [[each.size, sum(map(math.prod, padding.slots(each)))] for each in sample]
        plain, padded = np.mean(sizes, 0) * 4 * total / 1e9

        method = setup.methods[0]
        settings, own = method.settings, method.dump() | {"precision": "float32"}
        case = replace(
            CASES["cnn-probegen"],
            method=method.name,
            classes=zoo.classes,
            architecture=partial(draw, zoo),
        )
        steps = Steps(case, device, settings.batch_size, **own)
        steps.ours()
        began, taken = time.perf_counter(), 0
        while time.perf_counter() - began < 1:
            steps.ours()
            steps.labels.cpu()  # waits for a GPU
            taken += 1
        seconds = (time.perf_counter() - began) / taken
        length = settings.steps or (settings.epochs or 0) * math.ceil(counts["train"] / settings.batch_size)
        cells = [
            f"`{name}`",
            f"{total:,}",
            f"{plain:.1f}",
            f"{padded:.1f}",
            f"{activation_bytes(steps) / 1e9:.1f}",
            f"{length:,}",
            f"{seconds:.2g}",
        ]
        print("| " + " | ".join([*cells, f"{length * seconds / 3600:.1f}"]) + " |", flush=True)


if __name__ == "__main__":
    main()
