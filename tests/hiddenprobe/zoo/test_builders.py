"""The zoos that are trained here, and the images that they train on."""

import gzip
import re
import struct
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.families.mlp.architecture import Dense, MlpArchitecture
from hiddenprobe.zoo.builders import classifiers, small_cnns, wild_park
from hiddenprobe.zoo.builders.data import IDX_FILES, NPZ_KEYS, load_data
from hiddenprobe.zoo.builders.fused_adam import FusedAdam
from hiddenprobe.zoo.catalog import ZOOS
from tests.support.plain import plain_module

META_GENERATOR = SimpleNamespace(device=torch.device("meta"))


def build(name, run_numbers, **overrides):
    settings = ZOOS[name](name=name, runs=20, **overrides)
    data = load_data(settings.data, settings.image_size, settings.min_image_size)
    return list(import_module(settings.recipe).train(settings, data, run_numbers, torch.device("cpu"))), data


@pytest.mark.parametrize(
    ("name", "runs"), [("build-wild-park", 4), ("build-small-cnn", 10), ("build-transformer", 6)]
)
def test_a_label_is_the_stored_networks_test_accuracy(name, runs):
    records, data = build(name, range(runs), steps=60)
    for record in records:
        logits, _ = plain_module(record.architecture).load_flat(record.weights)(
            torch.tensor(2 * data.x_test - 1)
        )
        assert abs((logits.argmax(1).numpy() == data.y_test).mean() - record.label) < 0.004
    assert len({record.group for record in records}) == runs
    assert max(record.label for record in records) > 0.25


def test_the_gpus_form_of_the_small_cnns_is_each_runs_own_network():
    settings, data = ZOOS["build-small-cnn"](name="build-small-cnn"), load_data(None, 18)
    runs = [small_cnns._draw_run(settings, data, number) for number in range(6)]
    runs.sort(key=lambda run: run.hyperparameters["activation"])
    tensors = [
        torch.tensor(np.stack(arrays)) + 0.1 for arrays in zip(*(run.tensors for run in runs), strict=True)
    ]
    images, forward = (
        torch.randn(6, 400, 1, 18, 18).double(),
        small_cnns.patch_forward(runs, torch.Generator()),
    )
    logits = forward(tensors, images, False)
    for row, run in enumerate(runs):
        module = plain_module(run.architecture).load_flat(
            torch.cat([tensor[row].flatten() for tensor in tensors])
        )
        torch.testing.assert_close(logits[row], module(images[row])[0])
    assert {run.hyperparameters["activation"] for run in runs} == {"relu", "tanh"}
    # Its dropout has the mean and the spread of the CPU's.
    on_cpu = small_cnns.grouped_forward(runs, np.random.default_rng(0))(tensors, images, True)
    torch.testing.assert_close(forward(tensors, images, True).std(1), on_cpu.std(1), rtol=0.3, atol=0)


@pytest.mark.parametrize("name", ["build-small-cnn", "build-transformer", "build-inr"])
def test_a_recipe_keeps_every_step_on_its_device(name, monkeypatch):
    """On "meta", mixing in a tensor of the CPU fails, and so does the first read of a result."""
    settings = ZOOS[name](name=name, runs=20, steps=2)
    data = load_data(settings.data, settings.image_size, settings.min_image_size)
    monkeypatch.setattr(
        torch, "Generator", lambda device: SimpleNamespace(manual_seed=lambda seed: META_GENERATOR)
    )
    rand = torch.rand
    monkeypatch.setattr(torch, "rand", lambda shape, generator, device: rand(shape, device=device))
    with pytest.raises((NotImplementedError, RuntimeError), match=r"meta tensor") as raised:
        list(import_module(settings.recipe).train(settings, data, range(3), torch.device("meta")))
    assert re.search(
        r"\.cpu\(\)|retry\.any\(\)", "".join(str(entry.statement) for entry in raised.traceback[1:])
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["build-small-cnn", "build-transformer", "build-inr"])
def test_a_gpu_trains_networks_as_good_as_the_cpus(name):
    settings = ZOOS[name](name=name, runs=64)
    data, recipe = (
        load_data(settings.data, settings.image_size, settings.min_image_size),
        import_module(settings.recipe),
    )
    on_cpu, on_gpu = (
        np.mean(
            [
                record.extras.get("psnr", record.label)
                for record in recipe.train(settings, data, range(64), device)
            ]
        )
        for device in map(torch.device, ("cpu", "cuda"))
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.15)


def test_a_run_depends_on_its_number_and_not_on_its_shard():
    among_others, alone = (build("build-wild-park", runs, steps=8)[0][-1] for runs in (range(3), range(2, 3)))
    np.testing.assert_array_equal(among_others.weights, alone.weights)


def test_a_run_does_not_depend_on_how_many_batches_are_prefetched(monkeypatch):
    def final_weights(prefetch_bytes):
        monkeypatch.setattr(wild_park, "PREFETCH_BYTES", prefetch_bytes)
        records, _ = build("build-wild-park", range(1), steps=8, batch_size=5)
        return records[-1].weights

    for prefetch_bytes in (1, 4000):  # one batch at a time, and three
        np.testing.assert_array_equal(final_weights(prefetch_bytes), final_weights(2**20))


def test_fused_adam_gives_the_bits_of_pytorchs_optimiser():
    torch.manual_seed(0)
    ours = [torch.randn(5, 3, 3, 3), torch.randn(5)]
    theirs = [parameter.clone() for parameter in ours]
    optimiser = FusedAdam(ours, (0.8, 0.9))
    reference = torch.optim.Adam(theirs, 0.01, (0.8, 0.9), fused=True)
    for _ in range(5):
        for parameter in theirs:
            parameter.grad = torch.randn_like(parameter)
        optimiser.step([theirs[0].grad.to(memory_format=torch.channels_last), theirs[1].grad], 0.01)
        reference.step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_siren_draws_its_image_upright_and_test_networks_draw_test_images():
    records, data = build("build-inr", range(3, 6))
    steps = torch.linspace(-1, 1, 8)
    points = torch.tensor([[column, row] for row in steps for column in steps])
    images = [(data.x_test[3], data.y_test[3]), *zip(data.x_train[:2], data.y_train, strict=False)]
    assert [record.split for record in records] == ["test", "val", "val"]
    for record, (image, label) in zip(records, images, strict=True):
        drawn, _ = plain_module(record.architecture).load_flat(record.weights)(points)
        assert record.label == label
        assert np.abs(drawn.detach().view(8, 8).numpy() - image[0]).max() < 0.05


def test_a_siren_below_the_wanted_quality_is_fitted_again_and_the_others_are_kept():
    def fitted(**overrides):
        records, data = build("build-inr", range(8), steps=30, **overrides)
        return records, data, np.array([record.extras["psnr"] for record in records])

    *_, first = fitted()
    wanted = float(np.median(first))
    records, data, second = fitted(psnr=wanted)
    assert second.min() >= wanted > first.min()
    np.testing.assert_array_equal(second[first >= wanted], first[first >= wanted])
    points = torch.cartesian_prod(*[torch.linspace(-1, 1, 8)] * 2).flip(1)
    for record, image, claimed in zip(records, data.x_test[:4], second, strict=False):
        drawn, _ = plain_module(record.architecture).load_flat(record.weights)(points)
        error = np.square(drawn.detach().view(8, 8).numpy() - image[0]).mean()
        assert -10 * np.log10(error) == pytest.approx(claimed, abs=0.1)


def test_training_together_equals_pytorchs_optimisers_one_by_one():
    data, settings = load_data(None), ZOOS["build-small-cnn"](name="x", steps=6)
    network = MlpArchitecture(input_shape=(64,), layers=[Dense(width=5, activation="tanh")], outputs=10)
    optimisers = {
        "sgd": lambda tensors: torch.optim.SGD(tensors, 0.01),
        "momentum": lambda tensors: torch.optim.SGD(tensors, 0.01, 0.9),
        "adam": lambda tensors: torch.optim.Adam(tensors, 0.01),
        "rmsprop": lambda tensors: torch.optim.RMSprop(tensors, 0.01, 0.9),
    }
    torch.manual_seed(0)
    modules = [plain_module(network) for _ in optimisers]
    runs = [
        classifiers.RunSpec(
            index,
            network,
            [tensor.detach().numpy() for tensor in module.parameters()],
            {"optimizer": name, "lr": 0.01, "l2": 0.02, "train_fraction": 1.0},
            np.random.default_rng(index),
        )
        for index, (name, module) in enumerate(zip(optimisers, modules, strict=True))
    ]

    def forward(tensors, images, training):
        hidden = (images.flatten(2) @ tensors[0].mT + tensors[1][:, None]).tanh()
        return hidden @ tensors[2].mT + tensors[3][:, None]

    records = list(classifiers.train_together(settings, data, runs, forward, torch.device("cpu")))
    for index, (make_optimiser, module, record) in enumerate(
        zip(optimisers.values(), modules, records, strict=True)
    ):
        optimiser, rng = make_optimiser(module.parameters()), np.random.default_rng(index)
        for _ in range(6):
            batch = rng.integers(len(data.x_train), size=32)
            logits, _ = module(torch.tensor(2 * data.x_train[batch] - 1).flatten(1))
            penalty = module.layers[0].weight.square().sum() + module.head.weight.square().sum()
            optimiser.zero_grad()
            (
                torch.nn.functional.cross_entropy(logits, torch.tensor(data.y_train[batch])) + 0.02 * penalty
            ).backward()
            optimiser.step()
        np.testing.assert_allclose(record.weights, module.flat(), atol=1e-4)


RNG = np.random.default_rng(0)
ARRAYS = [
    RNG.integers(256, size=(9, 6, 5), dtype=np.uint8),
    np.uint8([3, 7, 7] * 3),
    np.zeros((2, 6, 5), np.uint8),
    np.uint8([7, 3]),
]


def test_idx_files_and_an_npz_give_the_same_data(tmp_path):
    for name, array in zip(IDX_FILES, ARRAYS, strict=True):
        content = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
    np.savez(tmp_path / "images.npz", **dict(zip(NPZ_KEYS, ARRAYS, strict=True)))
    for source in (tmp_path, tmp_path / "images.npz"):
        data = load_data(source)
        np.testing.assert_allclose(data.x_train, ARRAYS[0][:, None] / 255, rtol=1e-6)
        assert (data.classes, data.y_test.tolist()) == (("3", "7"), [1, 0])
    assert load_data(tmp_path, 4).x_test.shape == (2, 1, 4, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_test": None}, "lacks the arrays y_test"),
        ({"y_test": np.zeros(5)}, "one label"),
        ({"x_test": np.full((2, 6, 5), 9.0)}, "floats from 0 to 1"),
        ({"y_test": np.array([{}, {}])}, "pickle"),
    ],
)
def test_bad_data_is_refused(tmp_path, change, message):
    arrays = dict(zip(NPZ_KEYS, ARRAYS, strict=True)) | change
    np.savez(tmp_path / "images.npz", **{key: value for key, value in arrays.items() if value is not None})
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "images.npz")


@pytest.mark.parametrize("name", ["build-small-cnn", "build-transformer"])
@pytest.mark.parametrize("is_shared", [True, False])
def test_runs_start_from_one_draw_unless_told_otherwise(name, is_shared):
    records, _ = build(name, range(20), steps=1, lr=(1e-9, 2e-9), shared_init=is_shared)
    if name == "build-small-cnn":  # whose runs also differ in the kind of distribution
        records = [record for record in records if record.extras["init"] == "normal"]
    slot = 2 if name == "build-small-cnn" else -2
    matrices = [
        list(plain_module(record.architecture).load_flat(record.weights).parameters())[slot]
        for record in records
    ]
    correlations = torch.stack(matrices).flatten(1).corrcoef()[0, 1:]
    assert len(correlations)
    assert (correlations > 0.9).all() if is_shared else (correlations.abs() < 0.3).all()
