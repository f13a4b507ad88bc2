"""Synthetic archives of any size in the published formats, with random weights."""

import gzip
import io
import json
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain, cycle
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from hiddenprobe.networks.architecture import Shape
from hiddenprobe.zoo.published import cifar_inrs, inrs

# Copies of one checkpoint would compress, as real ones do not, and flatter every stage that writes.
DISTINCT_CHECKPOINTS = 42


def _checkpoints(shapes: dict[str, Shape], config: dict[str, Any] | None = None) -> Iterator[bytes]:
    return cycle(_checkpoint(shapes, config) for _ in range(DISTINCT_CHECKPOINTS))


def _checkpoint(shapes: dict[str, Shape], config: dict[str, Any] | None) -> bytes:
    buffer = io.BytesIO()
    state = {name: torch.randn(shape) / 30 for name, shape in shapes.items()}
    torch.save({"model": state, "config": config} if config else state, buffer)
    return buffer.getvalue()


def _add_to_tar(tar: IO[bytes], name: str, size: int, chunks: Iterable[bytes]) -> None:
    header = tarfile.TarInfo(name)
    header.size = size
    tar.write(header.tobuf(tarfile.USTAR_FORMAT))
    tar.writelines(chunks)
    tar.write(bytes(-size % 512))


def _split_of(index: int) -> str:
    return ("test", "test", "val")[index % 14] if index % 14 < 3 else "train"


def cifar_tar(folder: Path, files: int) -> None:
    """Write the augmented CIFAR-10 INR zoo: the plain fits, and then copies of the training ones."""
    checkpoints = _checkpoints(cifar_inrs.TENSORS)
    images = min(60_000, max(1, files // 16))
    with (folder / "siren_cifar_wts.tar").open("wb") as tar:
        for count, data in zip(range(files), checkpoints, strict=False):
            copy, index = divmod(count - images, images * 3 // 4) if count >= images else (None, count)
            prefix = "" if copy is None else f"aug{copy}_"
            name = f"siren_cifar_wts/randinit_smaller_{prefix}{index % 10}s/net{index * 60_000 // images}.pth"
            _add_to_tar(tar, name, len(data), [data])
        tar.write(bytes(1024))


def inr_zip(folder: Path, files: int) -> None:
    """Write the Fashion-MNIST INR zoo and its split file."""
    checkpoints = _checkpoints(inrs.TENSORS)
    split_lists: dict[str, Any] = {split: {"path": [], "label": []} for split in ("train", "val", "test")}
    with zipfile.ZipFile(folder / "fmnist_inrs.zip", "w") as archive:
        for index in range(files):
            archive.writestr(name := f"fmnist_inrs/train/model_{index}.pth", next(checkpoints))
            split_lists[_split_of(index)]["path"].append(name)
            split_lists[_split_of(index)]["label"].append(index % 10)
    (folder / "fmnist_splits.json").write_text(json.dumps(split_lists))


def small_cnn_tar(folder: Path, rows: int) -> None:
    """Write a Small CNN Zoo and its split file. A network's label is the scale of its weights.

    Every row is a run's last epoch, where the published zoos have one in nine, so `ingest` keeps them all.
    The tar is not compressed, whatever its name, since that would take longer than the benchmark.
    """
    rng = np.random.default_rng(0)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (rows, 4970)}
    )
    scales = rng.uniform(0.05, 0.2, rows).tolist()
    weights = ((scale * rng.standard_normal(4970, np.float32)).tobytes() for scale in scales)
    shapes = {
        "conv2d": (3, 3, 1, 16),
        "conv2d_1": (3, 3, 16, 16),
        "conv2d_2": (3, 3, 16, 16),
        "dense": (16, 10),
    }
    layout, end = "varname,start_idx,end_idx,shape\n", 0
    for layer, kernel in shapes.items():
        for part, shape in (("bias", kernel[-1:]), ("kernel", kernel)):
            start, end = end, end + int(np.prod(shape))
            layout += f'sequential/{layer}/{part}:0,{start},{end},"{shape}"\n'
    lines = (f"86,relu,{scale}\n" for scale in scales)
    metrics = gzip.compress(("step,config.activation,test_accuracy\n" + "".join(lines)).encode())
    with (folder / "cifar10.tar.xz").open("wb") as tar:
        size = header.tell() + rows * 4 * 4970
        _add_to_tar(tar, "cifar10/weights.npy", size, chain([header.getvalue()], weights))
        _add_to_tar(tar, "cifar10/layout.csv", len(layout), [layout.encode()])
        _add_to_tar(tar, "cifar10/metrics.csv.gz", len(metrics), [metrics])
        tar.write(bytes(1024))
    (folder / "cifar10_split.csv").write_text("\n".join(map(str, [0, *rng.permutation(rows)])))


def wild_park_config(rng: np.random.Generator) -> dict[str, Any]:
    """Draw an architecture as Wild Park's were drawn."""
    depth = int(rng.integers(2, 6))
    kernels = rng.choice([3, 5, 7], depth)
    return {
        "n_layers": depth,
        "n_classes": 10,
        "channels": [3, *rng.choice([4, 8, 16, 32], depth).tolist()],
        "kernel_size": kernels.tolist(),
        "padding": (kernels // 2).tolist(),
        "stride": [1] * depth,
        "activation": rng.choice(["relu", "gelu", "tanh", "sigmoid", "leaky_relu"], depth).tolist(),
        "residual": [int(rng.integers(-1, max(layer - 1, 0))) for layer in range(depth)],
    }


def wild_park_zip(folder: Path, files: int) -> None:
    """Write CNN Wild Park: runs of 42 checkpoints, each run with its own architecture."""
    rng = np.random.default_rng(0)
    split_lists: dict[str, Any] = {
        split: {"path": [], "score": [], "step": []} for split in ("train", "val", "test")
    }
    with zipfile.ZipFile(folder / "cnn_wild_park.zip", "w") as archive:
        for run, start in enumerate(range(0, files, 42)):
            config = wild_park_config(rng)
            shapes: dict[str, Shape] = {"fc.weight": (10, config["channels"][-1]), "fc.bias": (10,)}
            for i, kernel in enumerate(config["kernel_size"]):
                inputs, width = config["channels"][i : i + 2]
                shapes |= {
                    f"layers.{i}.weight": (width, inputs, kernel, kernel),
                    f"layers.{i}.bias": (width,),
                }
            checkpoints = _checkpoints(shapes, config)
            for step in range(min(42, files - start)):
                name = f"cifar10_zooV2/run{run}/checkpoint_{step:06d}/checkpoint.pt"
                archive.writestr(name, next(checkpoints))
                for column, value in {"path": name, "score": rng.random(), "step": step}.items():
                    split_lists[_split_of(run)][column].append(value)
    (folder / "cnn_park_splits.json").write_text(json.dumps(split_lists))


WRITERS = {
    "cifar10-inr-aug": cifar_tar,
    "fmnist-inr": inr_zip,
    "cifar10-gs": small_cnn_tar,
    "cifar10-wp": wild_park_zip,
}
