"""Plain networks from the files that people save."""

import argparse
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

from hiddenprobe.api.networks import read
from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.io.batches import batch_of
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import changed_config, get_family, parse_config
from tests.support.model_files import read_state
from tests.support.models import ResNet, mlp
from tests.support.zoos import random_cnns, random_mlps

TANH = {"family": "mlp", "activation": "tanh"}
CNN = {"family": "cnn", "activation": "relu", "stride": 1, "padding": "same", "input_shape": [2, 8, 8]}


def outputs(network, settings, probes):
    loaded = read(network, "it", parse_config(settings))
    return trace(batch_of([loaded]), {"input": probes}, Capture()).output[0]


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def from_a_gpu(state, file):
    torch.save(state, file.with_suffix(".cpu"))
    with zipfile.ZipFile(file.with_suffix(".cpu")) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("data.pkl"):
                assert b"X\3\0\0\0cpu" in data
                data = data.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
            target.writestr(name, data)


SAVERS = {
    "bare.pt": torch.save,
    "reversed.pth": lambda state, file: torch.save(dict(reversed(state.items())), file),
    "old.pt": lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False),
    "gpu.pt": from_a_gpu,
    "parallel.pt": lambda state, file: torch.save(
        {"model": prefixed(state, "module._orig_mod."), "epoch": 3}, file
    ),
    "lightning.ckpt": lambda state, file: torch.save(
        {
            "state_dict": prefixed(state, "net."),
            "optimizer": {"m": torch.ones(2)},
            "args": argparse.Namespace(),
        },
        file,
    ),
    "sorted.safetensors": safetensors.torch.save_file,
    "arrays.npz": lambda state, file: np.savez(file, **{k: state[k].float().numpy() for k in sorted(state)}),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", SAVERS)
def test_twelve_square_layers_come_out_in_their_true_order(tmp_path, name, dtype):
    torch.manual_seed(0)
    model, probes = mlp(*[4] * 13).to(dtype), torch.randn(3, 4)
    SAVERS[name](model.state_dict(), tmp_path / name)
    assert_close(outputs(tmp_path / name, TANH, probes), model.float()(probes))


@pytest.mark.parametrize(
    "names",
    [
        ("input", "hidden", "final"),
        ("fc1", "fc2", "fc"),
        ("z.9", "z.10", "a"),
        ("net.0", "net.1.up", "net.1.down"),
    ],
)
def test_shapes_order_what_names_cannot(names):
    model, probes = mlp(2, 5, 7, 3), torch.randn(3, 2)
    state = {
        f"{name}.{role}": tensor
        for name, layer in zip(names, model[::2], strict=True)
        for role, tensor in layer.named_parameters()
    }
    assert_close(outputs(dict(sorted(state.items())), TANH, probes), model(probes))


def test_an_order_that_the_shapes_leave_open_must_be_given():
    model = nn.Sequential(
        OrderedDict(enter=nn.Linear(3, 3, bias=False), act=nn.Tanh(), leave=nn.Linear(3, 3))
    )
    probes = torch.randn(2, 3)
    with pytest.raises(InputError, match=r"could run as \[enter, leave\] or \[leave, enter\].*'order'"):
        outputs(model, TANH, probes)
    assert_close(outputs(model, TANH | {"order": ["enter", "leave"]}, probes), model(probes))


def test_any_plain_network_is_read_back_under_the_config_of_its_architecture():
    for model in [*random_cnns(0, 30), *random_mlps(0, 10)]:
        config = get_family(model.architecture.family).config_of(model.architecture)
        if config.family == "mlp":
            config = changed_config(
                config, {"order": [*(f"layers.{depth}" for depth in range(len(model.layers))), "head"]}, ""
            )
        loaded, probes = read(model, "it", config), torch.randn(2, *model.architecture.input_shape)
        assert loaded.architecture.widths == model.architecture.widths
        assert_close(outputs(model, config.given(), probes), model.float()(probes)[0], atol=1e-4, rtol=0)


def without(settings, key):
    return {name: value for name, value in settings.items() if name != key}


PLAIN_CNN = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Linear(3, 2))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (mlp(2, 3, 4), {"family": "mlp"}, "do not say its activation"),
        (mlp(2, 3, 4), {"family": "mlp", "activation": "sine"}, "do not say its frequency"),
        *(
            (PLAIN_CNN, without(CNN, key), f"do not say its {key}")
            for key in ("stride", "padding", "input_shape")
        ),
        (mlp(2, 3, 4), TANH | {"activation": ["tanh", "relu"]}, "2 values, for 1 hidden"),
        (mlp(2, 3, 4), TANH | {"stride": 1}, "takes no 'stride'"),
        (mlp(2, 3, 4), TANH | {"input_shape": [5]}, "takes 2 inputs"),
        (mlp(2, 4097), TANH, "4,096"),
        (PLAIN_CNN, TANH, "no place for '0.bias', '0.weight'"),
        (ResNet(), CNN, "no place for 'norm.bias'.*'family: module'"),
        (nn.Sequential(nn.Conv2d(2, 3, 3), nn.Linear(108, 2)), CNN, "do not follow one another"),
        (mlp(2, 3, 4).state_dict() | {"scale": torch.ones(())}, TANH, "no place for 'scale'"),
        (mlp(2, 3, 4).state_dict() | {"0.bias": torch.full((3,), torch.nan)}, TANH, "NaN"),
    ],
)
def test_nothing_is_guessed_and_nothing_is_dropped(model, settings, message):
    with pytest.raises(InputError, match=message):
        read(model, "it", parse_config(settings))


class Hostile:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


def test_pickled_code_never_runs(tmp_path):
    marker, state = tmp_path / "ran", mlp(2, 3, 4).state_dict()
    torch.save({"state_dict": state, "hook": Hostile(marker)}, tmp_path / "a.pt")
    np.savez(tmp_path / "b.npz", weight=np.array([Hostile(marker)], object))
    assert read_state(tmp_path / "a.pt", 2**20).keys() == state.keys()
    with pytest.raises(Unreadable, match="pickled objects"):
        read_state(tmp_path / "b.npz", 2**20)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({key: mlp(2, 3, 4).state_dict() for key in ("model", "state_dict")}, "several.*'state_key'"),
        (list(mlp(2, 3, 4).parameters()), "no state dict"),
        (torch.ones(3), "no state dict"),
        ({"weight": torch.zeros(1).expand(10**6)}, "too large"),
    ],
)
def test_a_file_without_one_state_dict_is_refused(tmp_path, saved, message):
    torch.save(saved, tmp_path / "a.pt")
    with pytest.raises(Unreadable, match=message):
        read_state(tmp_path / "a.pt", 2**20)


@pytest.mark.parametrize("name", ["sorted.safetensors", "arrays.npz"])
def test_a_damaged_file_gives_tensors_or_a_reason(tmp_path, name):
    SAVERS[name](mlp(2, 3, 4).state_dict(), file := tmp_path / name)
    original, rng, refused = file.read_bytes(), np.random.default_rng(0), 0
    for trial in range(300):
        data = bytearray(original[: rng.integers(len(original))] if trial % 5 == 0 else original)
        if data:
            for position in rng.integers(len(data), size=2):
                data[position] = rng.integers(256)
        file.write_bytes(data)
        try:
            read_state(file, 2**20)
        except Unreadable:
            refused += 1
    assert refused > 100
