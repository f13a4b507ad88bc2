"""The checkpoint reader, on honest, hostile and broken files."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.checkpoints import Checkpoint
from tests.support.miniatures import saved, zipped

LIMIT = 2**20
STATE = {"w": torch.arange(12.0).view(3, 4), "b": torch.tensor([1.0, -2.0, 3.0])}
SHAPES = {"w": (3, 4), "b": (3,)}
EXPECTED = [*range(12), 1, -2, 3]
both_forms = pytest.mark.parametrize("modern", [True, False])


def weights(data):
    checkpoint = Checkpoint(data, LIMIT)
    return checkpoint.weights(checkpoint.root, SHAPES)


def members(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


def with_pickle(description):
    return zipped(members(saved(STATE)) | {"archive/data.pkl": description})


@both_forms
@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_of_every_kind_read_as_pytorch_reads_them(modern, protocol):
    base = torch.randn(6, 5, generator=torch.Generator().manual_seed(0))
    state = {
        **{
            str(dtype): (9 * base).to(dtype)
            for dtype in (torch.half, torch.bfloat16, torch.double, torch.long, torch.bool)
        },
        **{"transposed": base.T, "strided": base[1::2, 2:], "scalar": base[2, 2], "empty": torch.zeros(0, 3)},
        **{"parameter": torch.nn.Parameter(base), "expanded": base[0].expand(3, 5)},
    }
    checkpoint = Checkpoint(
        saved(state, _use_new_zipfile_serialization=modern, pickle_protocol=protocol), LIMIT
    )
    for name, tensor in state.items():
        np.testing.assert_array_equal(
            checkpoint.array(checkpoint.root[name]), tensor.detach().float(), strict=True
        )


def test_a_file_saved_from_a_gpu_reads():
    description = members(saved(STATE))["archive/data.pkl"].replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0")
    assert b"cuda:0" in description
    assert weights(with_pickle(description)).tolist() == EXPECTED


@both_forms
def test_pickled_code_never_runs(tmp_path, modern):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = saved(STATE | {"extra": Payload()}, _use_new_zipfile_serialization=modern)
    assert weights(data).tolist() == EXPECTED
    with pytest.raises(Unreadable):
        weights(pickle.dumps(Payload()))
    assert not (tmp_path / "ran").exists()
    torch.load(io.BytesIO(data), weights_only=False)
    assert (tmp_path / "ran").exists()  # so the payload was a live one


@both_forms
def test_a_truncated_file_is_refused(modern):
    data = saved(STATE, _use_new_zipfile_serialization=modern)
    for length in range(0, len(data), 3):
        with pytest.raises(Unreadable):
            weights(data[:length])


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("target", ["zip", "pickle", "old"])
def test_seeded_mutations_give_weights_or_a_reason_and_never_another_error(target):
    rng, refused = np.random.default_rng(0), 0
    whole = saved(STATE, _use_new_zipfile_serialization=target != "old")
    original = members(whole)["archive/data.pkl"] if target == "pickle" else whole
    for _ in range(1500):
        data = bytearray(original)
        for place in rng.integers(len(data), size=rng.integers(1, 4)):
            data[place] = rng.integers(256)
        try:
            found = weights(with_pickle(bytes(data)) if target == "pickle" else bytes(data))
        except Unreadable:
            refused += 1
        else:
            assert np.isfinite(found).all()
            assert found.shape == (15,)
            assert target != "zip" or found.tolist() == EXPECTED  # its checksums catch a changed value
    assert refused > 300


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        pytest.param(
            lambda: zipped(members(saved(STATE)) | {"archive/data/0": bytes(2 * LIMIT)}),
            "too large",
            id="inflates",
        ),
        pytest.param(
            lambda: saved(STATE | {"w": torch.zeros(1).expand(2**20, 2**20)}), "too large", id="expands"
        ),
        pytest.param(
            lambda: zipped(members(saved(STATE)) | {"archive/data/0": bytes(8)}),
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
        weights(data())
    assert caught.value.reason == reason
