"""The trace table, as training and other readers see it."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import torch
from torch.testing import assert_close

from benchmarks.tables import trace_table
from hiddenprobe.core.errors import InputError
from hiddenprobe.kernels.batch_sizes import BatchSizer
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.training.loading import load_networks, load_traces
from hiddenprobe.zoo.tracer import Tracer
from tests.support.zoos import batch_of, padded_table, random_cnns, written

CPU = torch.device("cpu")
ROUTES = {"input": torch.randn(4, 2, 12, 10, generator=torch.Generator().manual_seed(0))}


@pytest.mark.parametrize(
    ("capture", "tolerance"),
    [
        (Capture(), 2**-11),
        (Capture(dtype="float32", site="both"), 0),
        (Capture(layers=()), 0),
        (Capture(layers=(3,)), 2**-11),
    ],
)
@pytest.mark.parametrize("budget", [0, 2**40])
def test_cached_traces_equal_live_ones_within_the_stored_precision(tmp_path, capture, tolerance, budget):
    modules = random_cnns(0, 14)
    files = written(
        trace_table(padded_table(modules, np.zeros(14)), ROUTES, capture), tmp_path, "t", file_count=3
    )
    rows = np.array([9, 0, 13, 4, 5])

    cached = load_traces(files, capture, CPU, budget).take(rows)
    live = trace(batch_of([modules[row] for row in rows]).to(torch.float32), ROUTES, capture)

    assert_close(cached.output, live.output)
    assert_close(cached.hidden.float(), live.hidden, rtol=tolerance, atol=1e-6)
    assert torch.equal(cached.layer, live.layer)


def test_pyarrow_and_polars_read_traces_unaided(tmp_path):
    modules = random_cnns(1, 6)
    written(
        trace_table(padded_table(modules, np.arange(6.0)), ROUTES, Capture()), tmp_path, "t", file_count=2
    )
    for rows in (pq.read_table(tmp_path).to_pylist(), pl.read_parquet(tmp_path).to_dicts()):
        assert len(rows) == 6
        for row in rows:
            output, hidden = modules[int(row["label"])](ROUTES["input"].double())
            np.testing.assert_allclose(row["output"], output.detach().flatten(), atol=1e-5)
            responses = np.frombuffer(row["hidden"], row["hidden_dtype"]).reshape(row["hidden_shape"])
            first = responses[np.array(row["layer"]) == 0, :, 0]
            np.testing.assert_allclose(first, hidden[0][1].detach().mean((2, 3)).T, atol=2e-3)


def test_a_network_that_overflows_is_named():
    modules = random_cnns(2, 3)
    modules[1].head.weight.data.fill_(3e38)
    modules[1].layers[-1].bias.data.fill_(100)
    modules[1].head.bias.data.fill_(3e38)
    traced = Tracer(ROUTES, Capture(), BatchSizer(CPU, 2))(padded_table(modules, np.zeros(3)))
    assert traced.overflowing == ["train0001"]


def test_a_table_from_a_later_release_is_refused(tmp_path):
    table = padded_table(random_cnns(0, 2), [0, 0]).replace_schema_metadata({"hiddenprobe.version": "3"})
    with pytest.raises(InputError, match="format version 3"):
        load_networks(written(table, tmp_path, "p"), CPU)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:3000] + bytes(64) + data[3064:]]
)
def test_a_damaged_table_is_named(tmp_path, damage):
    (file,) = written(padded_table(random_cnns(0, 9), np.zeros(9)), tmp_path, "p")
    file.write(damage(file.read()))
    with pytest.raises(OSError, match=r"p-0\.parquet.*delete it and run again"):
        load_networks([file], CPU)
