"""Each kind of file gives the tensors that PyTorch would, in their own types, or is called what it is."""

import gzip
import io
import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import prune

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.formats.live_objects import LiveObject
from hiddenprobe.io.state_dicts.selection import TensorSelection, select
from tests.support.miniatures import saved, scripted, tarred, zipped
from tests.support.model_files import read_state
from tests.support.models import mlp

LIMIT = 2**20
TYPED = {
    "ids": torch.tensor([2**62 + 1, -3]),
    "small": torch.tensor([[1, 255]], dtype=torch.uint8),
    "unsigned": torch.tensor([65535], dtype=torch.uint16),
    "flags": torch.tensor([True, False]),
    "mask": torch.tensor([0, -torch.inf], dtype=torch.half),
    "modes": torch.tensor([1 + 2j]),
    "scalar": torch.tensor(0.5, dtype=torch.double),
}


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (tmp_path / "a.pt").write_bytes(data)
        return read_state(tmp_path / "a.pt", LIMIT)

    return read_bytes


def assert_same(arrays, state):
    assert arrays.keys() == state.keys()
    for name, tensor in state.items():
        expected = tensor.float() if tensor.is_floating_point() else tensor
        assert isinstance(arrays[name], np.ndarray)
        np.testing.assert_array_equal(arrays[name], expected.numpy(force=True), strict=True)


def legacy(value):
    return saved(value, _use_new_zipfile_serialization=False)


def as_arrays(state):
    return {name: tensor.numpy() for name, tensor in state.items()}


def npz(state):
    np.savez(buffer := io.BytesIO(), **as_arrays(state))
    return buffer.getvalue()


WRITERS = {
    "zip": saved,
    "legacy": legacy,
    "safetensors": safetensors.torch.save,
    "npz": npz,
    "saved arrays": lambda state: saved(as_arrays(state)),
    "pickled tensors": pickle.dumps,
    **{f"pickle {n}": lambda state, n=n: pickle.dumps(as_arrays(state), n) for n in (0, 2, 4, 5)},
    "agent": lambda state: zipped(
        {"policy.optimizer.pth": saved({"m": torch.ones(1)}), "policy.pth": saved(state)}
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_types_are_kept_and_half_a_file_is_corrupt(read, writer):
    data = WRITERS[writer](TYPED)
    assert_same(read(data), TYPED)
    with pytest.raises(Unreadable, match="corrupt"):
        read(data[: len(data) // 2])


def test_views_and_loaded_tensors_keep_their_values(read):
    state = TYPED | {"conjugate": TYPED["modes"].conj(), "brain": torch.tensor(1.5, dtype=torch.bfloat16)}
    assert_same(read(saved(state)), state)
    assert_same(select(LiveObject(state), TensorSelection()).state_dict, state)
    cube = torch.arange(24.0).view(2, 3, 4)
    views = {"reversed": cube.permute(2, 1, 0), "permuted": cube.permute(1, 2, 0)}
    for protocol in (2, 5):
        assert_same(read(pickle.dumps(as_arrays(views), protocol)), views)
    assert_same(read(pickle.dumps({"big": cube.numpy().astype(">f8")})), {"big": cube})


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3, bias=False))
        self.body[2].weight = self.body[0].weight
        self.again, self.recurrent = self.body[0], nn.GRU(3, 2)
        self.scales = nn.ParameterList([torch.ones(2)])
        self.register_buffer("steps", torch.arange(3))
        self.attribute = torch.ones(3)

    def forward(self, x):
        return self.body(x) + self.attribute


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("save", [saved, legacy, pickle.dumps])
def test_a_whole_model_gives_its_state_dict(read, save):
    model = Assorted()
    model.register_buffer("cache", torch.ones(2), persistent=False)
    model.normed = nn.utils.weight_norm(nn.Linear(2, 2))
    model.pruned = prune.l1_unstructured(nn.Linear(2, 2), "weight", 0.5)
    assert_same(read(save(model)), model.state_dict())


def test_a_torchscript_file_gives_its_state_dict(read):
    model = Assorted()
    assert_same(read(scripted(model)), model.state_dict())


def test_modules_without_end_are_refused(read):
    looped, doubled = nn.Linear(1, 1), nn.Linear(1, 1)
    looped.itself = looped
    for _ in range(40):
        doubled = nn.Sequential(doubled, doubled)
    for model in (looped, doubled):
        with pytest.raises(Unreadable, match="too large"):
            read(saved(model))


def test_an_array_of_objects_is_never_built(read):
    with pytest.raises(Unreadable, match=r"cannot read '0\.bias'.*objects"):
        read(pickle.dumps({"0.weight": np.ones((1, 1)), "0.bias": np.array([{}], object)}))


@pytest.mark.parametrize(
    ("data", "called"),
    [
        (b"GGUF\3\0\0\0" + bytes(20), "GGUF"),
        (b"\x1c\0\0\0TFL3" + bytes(20), "TensorFlow Lite"),
        (b"\x93NUMPY\1\0v\0{'descr'", r"\.npy"),
        (b"\x80\4cjoblib.numpy_pickle\nNumpyArrayWrapper\n\xff", "joblib"),
        (b"\x81\xa6params\x80", "msgpack"),
        (gzip.compress(b"abc"), "gzip"),
        (tarred({"a.pt": b"a"}), "tar archive"),
        (zipped({"photo.png": b"a"}), "zip of 'photo.png'"),
        (b"a,b,c,d,{e}\n1,2,3,4,5\n", "text"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (pickle.dumps({"accuracy": 0.5}), "no state dict"),
        (saved({"w": torch.ones(2).to(torch.float8_e4m3fn)}), "float8_e4m3fn"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_file_of_another_kind_is_called_what_it_is(read, data, called):
    with pytest.raises(Unreadable, match=called) as caught:
        read(data)
    assert "corrupt" not in str(caught.value)
    assert "not a whole" not in str(caught.value)


def test_shards_are_read_together_within_their_folder_and_one_limit(tmp_path):
    state, index = mlp(40, 40, 40).state_dict(), tmp_path / "model/pytorch_model.bin.index.json"
    places = {name: f"{name[0]}.bin" for name in state}
    index.parent.mkdir()
    for shard in set(places.values()):
        torch.save({name: state[name] for name in state if places[name] == shard}, index.parent / shard)
    index.write_text(json.dumps({"weight_map": places}))
    for path in (index, index.parent):
        assert_same(read_state(path, LIMIT), state)
    with pytest.raises(Unreadable, match="too large"):
        read_state(index, 10_000)
    torch.save(state, tmp_path / "outside.bin")
    for shard, message in {
        "../outside.bin": "inside its folder",
        str(tmp_path / "outside.bin"): "inside its folder",
        "3.bin": "lacks '3.bin'",
        "2.bin": "lacks '0.bias'",
    }.items():
        index.write_text(json.dumps({"weight_map": places | {"0.bias": shard}}))
        with pytest.raises(Unreadable, match=message):
            read_state(index, LIMIT)
