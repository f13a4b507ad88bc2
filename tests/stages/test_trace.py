"""How `trace` cuts a zoo into shards and batches, and when it trusts the GPU's kernels."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.kernels.batch_sizes import BatchSizer
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn import FAMILY as CNNS
from hiddenprobe.zoo.tracer import Tracer
from stages import trace
from stages.jobs.files import Artifact, Output
from tests.support.zoos import padded_table, random_cnns, random_mlps

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("file_rows", [[23], [1] * 23, [10, 2, 11]])
def test_shards_hold_each_row_once_whatever_files_pad_wrote(tmp_path, monkeypatch, file_rows):
    monkeypatch.setattr(arrow, "ROW_GROUP_BYTES", 3000)
    modules, output = random_mlps(0, 23), Output(Location.of(tmp_path))
    table, ends = padded_table(modules, np.zeros(23)), np.cumsum(file_rows)
    for index, (count, end) in enumerate(zip(file_rows, ends, strict=True)):
        output.write(f"train-{index:06d}.parquet", table[end - count : end])
    output.write("val-000000.parquet", padded_table(modules[:2], [0, 0], "val"))

    shards = trace._cut_into_shards(Artifact("pad", "", output.folder, output.files, {}, 0), 5)

    *train, val = (trace._read(None, span) for span in shards.values())
    assert [len(rows) for rows in (*train, val)] == [4, 5, 4, 5, 5, 2]
    assert pa.concat_tables(train).equals(table.select(val.column_names))
    assert [name.partition("-")[0] for name in shards] == ["train"] * 5 + ["val"]


def test_a_gpus_batches_grow_to_its_memory_and_halve_when_it_runs_out(monkeypatch):
    used, sizes = [0], []
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: used[0])
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda device: SimpleNamespace(total_memory=16_000)
    )

    def run(rows):
        used[0] = 10 * len(rows)
        if rows.start >= 272 and len(rows) > 60:  # a neighbour has come
            raise torch.OutOfMemoryError
        sizes.append(len(rows))
        return rows

    batches = BatchSizer(torch.device("cuda"), 32, adapts=True, memory_fraction=0.5).run(run, range(400))
    assert [row for rows in batches for row in rows] == list(range(400))
    assert sizes == [8, 64, 100, 100, 50, 50, 28]


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_kernels_trace_only_once_they_agree_with_the_plain_path(monkeypatch, is_broken):
    pytest.importorskip("triton")
    modules = [module for module in random_cnns(1, 30) if module.architecture.depth == 1][:2]
    table, routes = padded_table(modules, [0, 0]), {"input": torch.rand(1, 2, 6, 6, device=DEVICE)}
    forward, launches = CNNS.forward_resident, []

    def counted(*arguments):
        launches.append(arguments)
        output, hidden = forward(*arguments)
        return output, hidden * (1.01 if is_broken else 1)

    monkeypatch.setattr(CNNS, "forward_resident", counted)
    fast, plain = (
        Tracer(routes, Capture(dtype="float32"), BatchSizer(DEVICE, 1), flag) for flag in (True, False)
    )
    np.testing.assert_allclose(fast(table).hidden, plain(table).hidden, atol=1e-5)
    assert len(launches) == (1 if is_broken else 3)
    assert (fast.fallback is not None and "its trace is off by" in fast.fallback) == is_broken
