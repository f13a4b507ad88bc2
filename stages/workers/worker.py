"""What a process keeps from one task to the next: its device, and the splits that it has loaded."""

from __future__ import annotations

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hiddenprobe.core.errors import is_out_of_memory
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.table import read_split_labels
from stages.workers import devices
from stages.workers.resources import Request

if TYPE_CHECKING:
    import torch

    from hiddenprobe.training.data import SplitDataset

logger = logging.getLogger(__name__)
Result = TypeVar("Result")


@dataclass(frozen=True)
class SplitFiles:
    """Where one split of a zoo lies."""

    files: tuple[Location, ...]
    # What the files hold: traces under this capture, or else padded networks.
    capture: Capture | None = None
    # Where the files hold all the splits: the table of labels, and the name of this one.
    labels: Location | None = None
    name: str = ""
    zoo_source: Path | None = None  # where any checkpoints that are kept by reference now are


class Worker:
    def __init__(self, request: Request, gpu_ids: Sequence[object] = ()) -> None:
        self.request = request
        self.gpu_ids = [str(gpu) for gpu in gpu_ids]
        self.gpu_fault: str | None = None  # that crashed an earlier worker of this run
        # Is told of a running fit's latest evaluation.
        self.report_metrics: Callable[[Mapping[str, Any]], None] = lambda metrics: None
        self._datasets: dict[SplitFiles, SplitDataset] = {}  # the least recently used first
        self._in_use: dict[int, set[SplitFiles]] = defaultdict(set)  # by the thread of each running task

    @cached_property
    def device(self) -> torch.device:
        return devices.claim_device(self.request)

    @property
    def uses_fast_path(self) -> bool:
        return self.request.fast_path and self.device.type == "cuda" and not self.gpu_fault

    def run(self, task: Callable[[Worker], Result]) -> Result:
        """Do a task. What earlier ones left in memory is never the reason that it fails."""
        try:
            try:
                return task(self)
            except Exception as error:
                unused = self._unused()
                # One worker of a group cannot start again alone.
                if not (is_out_of_memory(error) and unused and self.request.workers == 1):
                    raise
            logger.warning(
                "Memory ran out. Trying again without %d splits that earlier tasks loaded.", len(unused)
            )
            for split in unused:
                del self._datasets[split]
            return task(self)
        finally:
            self._in_use.pop(threading.get_ident(), None)

    def load(self, split: SplitFiles, fraction: float) -> SplitDataset:
        """Return the split, in memory if it fits that `fraction` of the worker's budget, and else on disk."""
        from hiddenprobe.training import distributed, loading

        self._in_use[threading.get_ident()].add(split)
        dataset = self._datasets.pop(split, None)
        if dataset is None:
            budget = min(distributed.all_gather(devices.data_budget(self.request, self.device)))
            self._evict(down_to=(1 - fraction) * budget)
            labels = read_split_labels(split.labels, split.name) if split.labels else None
            if split.capture:
                dataset = loading.load_traces(
                    split.files, split.capture, self.device, fraction * budget, labels
                )
            else:
                dataset = loading.load_networks(
                    split.files, self.device, fraction * budget, labels, split.zoo_source
                )
            logger.info(
                "Loaded %d networks from %s.", len(dataset), split.files[0] if split.files else "no file"
            )
            if dataset.owners is not None:
                held = int((dataset.owners == distributed.rank()).sum())
                logger.info("They do not fit, so this worker is holding %d of the %d.", held, len(dataset))
        self._datasets[split] = dataset
        return dataset

    def _evict(self, down_to: float) -> None:
        """Drop unused splits until the rest take at most `down_to` bytes. None is kept on the local disk."""
        from hiddenprobe.training import distributed

        for split in self._unused():
            dataset = self._datasets[split]
            over = sum(kept.nbytes for kept in self._datasets.values()) > down_to
            on_disk = not all(store.is_resident for store in dataset.stores)
            # A group's workers must keep the same splits, since they load and read a shared one together.
            if any(distributed.all_gather(over or on_disk)):
                del self._datasets[split]

    def _unused(self) -> list[SplitFiles]:
        in_use = set().union(*self._in_use.values())
        return [split for split in self._datasets if split not in in_use]
