"""The checkpoint reader, on honest, hostile and broken files."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.formats.torch_files import TorchCheckpoint
from tests.support.miniatures import saved, zipped

LIMIT = 2**20
STATE = {"w": torch.arange(12.0).view(3, 4), "b": torch.tensor([1.0, -2.0, 3.0])}
SHAPES = {"w": (3, 4), "b": (3,)}
EXPECTED = [*range(12), 1, -2, 3]
both_formats = pytest.mark.parametrize("zip_format", [True, False])


def read_weights(data):
    checkpoint = TorchCheckpoint(data, LIMIT)
    return checkpoint.weights(checkpoint.root, SHAPES)


def zip_members(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


MEMBERS = zip_members(saved(STATE))


def with_pickle(pickled):
    return zipped(MEMBERS | {"archive/data.pkl": pickled})


@both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_of_every_kind_read_as_pytorch_reads_them(zip_format, protocol):
    base = torch.randn(6, 5, generator=torch.Generator().manual_seed(0))
    state = {
        **{
            str(dtype): (9 * base).to(dtype)
            for dtype in (torch.half, torch.bfloat16, torch.double, torch.long, torch.bool)
        },
        **{"transposed": base.T, "strided": base[1::2, 2:], "scalar": base[2, 2], "empty": torch.zeros(0, 3)},
        **{"parameter": torch.nn.Parameter(base), "expanded": base[0].expand(3, 5)},
    }
    checkpoint = TorchCheckpoint(
        saved(state, _use_new_zipfile_serialization=zip_format, pickle_protocol=protocol), LIMIT
    )
    for name, tensor in state.items():
        expected = tensor.detach().float() if tensor.is_floating_point() else tensor
        np.testing.assert_array_equal(checkpoint.array(checkpoint.root[name]), expected, strict=True)


def test_a_published_zoos_weights_are_float32_whatever_was_saved():
    weights = read_weights(saved(STATE | {"w": STATE["w"].long()}))
    np.testing.assert_array_equal(weights, np.float32(EXPECTED), strict=True)


def test_a_file_saved_from_a_gpu_reads():
    pickled = MEMBERS["archive/data.pkl"].replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0")
    assert b"cuda:0" in pickled
    assert read_weights(with_pickle(pickled)).tolist() == EXPECTED


@both_formats
def test_pickled_code_never_runs(tmp_path, zip_format):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = saved(STATE | {"extra": Payload()}, _use_new_zipfile_serialization=zip_format)
    assert read_weights(data).tolist() == EXPECTED
    with pytest.raises(Unreadable):
        read_weights(pickle.dumps(Payload()))
    assert not (tmp_path / "ran").exists()
    torch.load(io.BytesIO(data), weights_only=False)
    assert (tmp_path / "ran").exists()  # so the payload was a live one


@both_formats
def test_a_truncated_file_is_refused(zip_format):
    data = saved(STATE, _use_new_zipfile_serialization=zip_format)
    for length in range(0, len(data), 3):
        with pytest.raises(Unreadable):
            read_weights(data[:length])


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("target", ["zip", "pickle", "old"])
def test_seeded_mutations_give_weights_or_a_reason_and_never_another_error(target):
    rng, refused = np.random.default_rng(0), 0
    whole = saved(STATE, _use_new_zipfile_serialization=target != "old")
    original = zip_members(whole)["archive/data.pkl"] if target == "pickle" else whole
    for _ in range(1500):
        data = bytearray(original)
        for position in rng.integers(len(data), size=rng.integers(1, 4)):
            data[position] = rng.integers(256)
        try:
            weights = read_weights(with_pickle(bytes(data)) if target == "pickle" else bytes(data))
        except Unreadable:
            refused += 1
        else:
            assert np.isfinite(weights).all()
            assert weights.shape == (15,)
            assert target != "zip" or weights.tolist() == EXPECTED  # its checksums catch a changed value
    assert refused > 300


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        pytest.param(
            lambda: zipped(MEMBERS | {"archive/data/0": bytes(2 * LIMIT)}),
            "too large",
            id="inflates",
        ),
        pytest.param(
            lambda: saved(STATE | {"w": torch.zeros(1).expand(2**20, 2**20)}), "too large", id="expands"
        ),
        pytest.param(
            lambda: zipped(MEMBERS | {"archive/data/0": bytes(8)}),
            "corrupt",
            id="short storage",
        ),
        pytest.param(lambda: with_pickle(b"})" + b"\x85" * 500_000 + b"Ns."), "wrong tensors", id="deep key"),
        pytest.param(lambda: with_pickle(b"}r\xff\xff\xff\xff."), "wrong tensors", id="far memo"),
        pytest.param(lambda: with_pickle(b"\x8e" + b"\xff" * 7 + b"\x0f."), "corrupt", id="long bytes"),
        pytest.param(
            lambda: saved(STATE | {"b": torch.tensor([0, torch.inf, 0])}), "not finite", id="infinite"
        ),
        pytest.param(lambda: saved(STATE | {"w": torch.zeros(4, 3)}), "wrong tensors", id="shape"),
        pytest.param(lambda: saved([1, 2]), "wrong tensors", id="list"),
    ],
)
def test_a_bad_file_gets_its_reason(data, reason):
    with pytest.raises(Unreadable) as caught:
        read_weights(data())
    assert caught.value.reason == reason
