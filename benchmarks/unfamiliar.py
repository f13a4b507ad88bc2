"""How many networks a backdoor detector calls unfamiliar: of ordinary ones, and of ones that trained longer.

Each folder is one that `examples/backdoor/train_classifiers.py` wrote. Beside the predictor's own rule stands
a plainer one: the distance to the three nearest examples, in whichever block is oddest, with 3% of held-out
examples above its limit.
"""

import argparse
import csv
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import hiddenprobe
from hiddenprobe.io.batches import batch_of
from hiddenprobe.io.log import ReadingLog

ARCHITECTURE = {"family": "module", "factory": "models:resnet", "input_shape": [1, 8, 8]}


def read_labels(folder: Path) -> dict[Path, str]:
    with (folder / "labels.csv").open() as file:
        return {folder / row["file"]: row["kind"] for row in csv.DictReader(file)}


@torch.no_grad()
def far_from_neighbours(predictor: Any, files: list[Path]) -> Tensor:
    model = predictor._predictor.model
    trace = model.readout_input(batch_of(list(predictor._read(files, {}, ReadingLog()))))
    blocks = model.readout.summarise(trace)
    pairs = list(zip(model.readout._standardised(blocks), model.readout._example_blocks(blocks), strict=True))

    def nearest(block: Tensor, examples: Tensor, skipped: int) -> Tensor:
        return torch.cdist(block, examples, p=1).sort().values[:, skipped : skipped + 3].mean(1).log()

    new = torch.stack([nearest(own, examples, 0) for own, examples in pairs], 1)
    usual = torch.stack([nearest(examples, examples, 1) for _, examples in pairs], 1)
    new, usual = (((each - usual.mean(0)) / usual.std(0)).amax(1) for each in (new, usual))
    return new > usual.quantile(0.97)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.unfamiliar", description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("others", type=Path, nargs="+")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    labels = dict(list(read_labels(options.zoo).items())[:300])
    for cached in (True, False):
        predictor = hiddenprobe.fit(
            list(labels), list(labels.values()), ARCHITECTURE, cached=cached, probes=32
        )
        for folder in options.others:
            files = list(read_labels(folder))
            ours, plain = (
                predictor.predict(files).unfamiliar.sum(),
                far_from_neighbours(predictor, files).sum(),
            )
            print(
                f"{'cached' if cached else 'joint'}, {folder}: {ours} of {len(files)}; by neighbours, {plain}"
            )


if __name__ == "__main__":
    main()
