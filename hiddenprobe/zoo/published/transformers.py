"""The Small Transformer Zoo (Tran et al., 2025), split as HiddenProbe's authors split it."""

import csv
import io
import random
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.archives import Archive, ArchiveEntry
from hiddenprobe.io.formats.torch_files import TorchCheckpoint, as_dict, is_tensor
from hiddenprobe.networks.families.transformer.architecture import (
    NETWORKS,
    TransformerArchitecture,
    stored_tensors,
)
from hiddenprobe.zoo.published import reading
from hiddenprobe.zoo.published.reading import Files, Finding, SelectedFile, Survey, Tally
from hiddenprobe.zoo.published.settings import TransformerZoo

EXTRAS = {"optimizer": pa.string()} | dict.fromkeys(
    ("lr", "w_init_std", "l2_regularize", "dropout", "train_fraction", "n_attention_heads"), pa.float64()
)
CHECKPOINT_PATH = re.compile(r"(?:^|/)(?:mnist|ag_news)/([a-z0-9]+)_75_(\d{1,5})\.pt$")


def split_of(runs: list[str], task: str, threshold: float) -> dict[str, str]:
    """Return each run's split, from the authors' seeded shuffle. Every threshold has its own."""
    order = sorted(runs)
    random.Random(f"tp-split-{task}-0-cut{threshold:.6f}").shuffle(order)
    train, val = int(0.7 * len(order)), int(0.15 * len(order))
    return {
        run: "train" if rank < train else "val" if rank < train + val else "test"
        for rank, run in enumerate(order)
    }


def survey(settings: TransformerZoo, files: Files, shard_size: int) -> Survey:
    def select(archive: Archive) -> Iterator[SelectedFile | Tally]:
        runs: dict[str, tuple[ArchiveEntry, float]] = {}
        metadata: dict[str, Any] = {}
        for entry in archive.entries():
            match = None if "__MACOSX" in entry.name else CHECKPOINT_PATH.search(entry.name)
            if match:
                if match[1] in runs:
                    yield Tally("skipped", "a run's second file of epoch 75")
                runs[match[1]] = entry, int(match[2]) / 10_000
            elif re.search(r"(^|/)metadata/\w+\.csv$", entry.name):
                try:
                    metadata |= _read_metadata(archive.read(entry, reading.MAX_TABLE_BYTES))
                except (Unreadable, csv.Error):
                    yield Tally("oddities", "an unreadable table of training settings")
            else:
                yield Tally("skipped", "not a network of epoch 75")
        kept = [run for run, (_, accuracy) in runs.items() if accuracy >= settings.threshold]
        yield Tally("size", "runs", len(runs))
        yield Tally("skipped", "below the threshold", len(runs) - len(kept))
        for run, split in split_of(kept, settings.task, settings.threshold).items():
            yield SelectedFile(runs[run][0], run, split, runs[run][1], metadata.get(run))

    return reading.survey_archive(files[0], shard_size, select)


def _read_metadata(table: bytes) -> dict[str, dict[str, Any]]:
    """Return hyperparameters by run. Any epoch's row will do, as epoch 75's may be missing."""
    rows = csv.DictReader(io.StringIO(table.decode("utf-8-sig", "replace"), newline=""))
    by_run = {}
    for row in rows:
        run = reading.path_suffix(row.get("ckpt_file") or "", 1).partition("_")[0]
        by_run[run] = reading.typed_columns(row, EXTRAS)
    return by_run


def read(settings: TransformerZoo, files: Files, selected_files: list[SelectedFile]) -> Iterator[Finding]:
    network = NETWORKS[settings.task]
    shapes = stored_tensors(network)

    def parse(
        checkpoint: TorchCheckpoint, selected: SelectedFile, tallies: list[Tally]
    ) -> tuple[TransformerArchitecture, np.ndarray] | None:
        state = as_dict(checkpoint.root)
        head = state.get("classifier.fc2.bias")
        # The authors drop these after splitting, which leaves every other network in its split.
        if settings.task == "agnews" and is_tensor(head) and checkpoint.array(head).size != network.outputs:
            tallies.append(Tally("skipped", f"a head of other than {network.outputs} classes"))
            return None
        if any(is_tensor(value) and name not in shapes for name, value in state.items()):
            tallies.append(Tally("oddities", "networks with further tensors, which are ignored"))
        return network, checkpoint.weights(state, shapes)

    return reading.read_selected(settings, files[0], selected_files, parse)
