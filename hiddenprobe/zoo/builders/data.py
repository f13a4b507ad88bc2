"""The labelled images that builders train on: scikit-learn's digits, IDX files, or an `.npz`."""

import gzip
import math
import struct
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from hiddenprobe.core.errors import BAD_ARRAY_HEADER, InputError
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS

IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
NPZ_KEYS = ("x_train", "y_train", "x_test", "y_test")
MAX_BYTES = 2**30  # of images, decompressed
MAX_TEST_IMAGES = 2000


@dataclass(frozen=True)
class ImageData:
    """A labelled dataset: (n, channels, height, width) float32 images in [0, 1], and class indices."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    classes: tuple[str, ...]

    def test_subset(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the test images and labels to score on. All of them could cost more than the training."""
        return self.x_test[:MAX_TEST_IMAGES], self.y_test[:MAX_TEST_IMAGES]


def data_files(source: Path) -> list[Path]:
    """Return the `.npz` itself, or a folder's four IDX files, gzipped or not."""
    if not source.exists():
        raise InputError(
            f"zoo.data: {source} does not exist. Give an .npz file or a folder of IDX files; for "
            "Fashion-MNIST, Debian's package dataset-fashion-mnist installs one."
        )
    if not source.is_dir():
        return [source]
    files = []
    for name in IDX_FILES:
        stems = name, name.replace("-idx", ".idx")
        spellings = [source / f"{stem}{suffix}" for stem in stems for suffix in ("", ".gz")]
        files.append(next((file for file in spellings if file.is_file()), spellings[0]))
    return files


@lru_cache(maxsize=1)
def load_data(source: Path | None, side: int | None = None, min_side: int = 1, stamp: str = "") -> ImageData:
    """Load the images at `source`, or the digits. They are resized to `side`, or up to `min_side`.

    `stamp` only keeps a long-lived worker from reusing what it read before the files changed.
    """
    try:
        if source is None:
            arrays = _read_digits()
        elif source.is_file():
            arrays = _read_npz(source)
        else:
            arrays = [_read_idx(file) for file in data_files(source)]
        x_train, y_train, x_test, y_test = arrays
        images = _scale_images(x_train, x_test)
        names, labels = np.unique(np.concatenate([y_train.ravel(), y_test.ravel()]), return_inverse=True)
        if (y_train.size, y_test.size) != (len(x_train), len(x_test)) or not 2 <= len(names) <= 1000:
            raise ValueError("each image needs one label, from 2 to 1,000 classes")
    except (*DAMAGED_FILE_ERRORS, *BAD_ARRAY_HEADER, OSError) as error:
        raise InputError(f"zoo.data: cannot use {source}: {error}") from None
    if not side and min(images.shape[2:]) < min_side:
        side = min_side
    if side:
        images = _resize(images, side)
    train, test = slice(len(x_train)), slice(len(x_train), None)
    classes = tuple(map(str, names.tolist()))
    return ImageData(images[train], labels[train], images[test], labels[test], classes)


def _read_digits() -> list[np.ndarray]:
    """Return the 1,797 handwritten 8x8 digits that ship with scikit-learn, 600 of them held out."""
    from sklearn.datasets import load_digits

    source = load_digits()
    order = np.random.default_rng(0).permutation(len(source.target))
    images, labels = source.images[order] / 16, source.target[order]
    return [images[600:], labels[600:], images[:600], labels[:600]]


def _read_idx(file: Path) -> np.ndarray:
    with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
        magic, ndim = struct.unpack(">3sB", stream.read(4))
        shape = struct.unpack(f">{ndim}I", stream.read(4 * ndim))
        if magic != b"\0\0\x08" or math.prod(shape) > MAX_BYTES:
            raise ValueError(f"{file.name} is not an IDX file of at most {MAX_BYTES >> 20} MiB of bytes")
        return np.frombuffer(stream.read(math.prod(shape)), np.uint8).reshape(shape)


def _read_npz(file: Path) -> list[np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        if sum(info.file_size for info in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it holds over {MAX_BYTES >> 20} MiB")
    with np.load(file, allow_pickle=False) as arrays:
        if missing := [key for key in NPZ_KEYS if key not in arrays]:
            raise ValueError(f"it lacks the arrays {', '.join(missing)}")
        return [arrays[key] for key in NPZ_KEYS]


def _scale_images(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Join the training and test images as channels-first float32 in [0, 1]."""
    if train.ndim not in (3, 4) or train.shape[1:] != test.shape[1:] or not train.size or not test.size:
        raise ValueError(
            f"images must be (n, H, W), (n, C, H, W) or (n, H, W, C), not {train.shape} and {test.shape}"
        )
    images = np.concatenate([train, test])
    images = images[:, None] if images.ndim == 3 else images
    if images.shape[1] > 4 >= images.shape[3]:
        images = images.transpose(0, 3, 1, 2)
    scaled = images.astype(np.float32, order="C")
    scaled /= 255 if images.dtype.kind in "ui" else 1
    if not 0 <= scaled.min() <= scaled.max() <= 1:
        raise ValueError("pixels must be whole numbers from 0 to 255, or floats from 0 to 1")
    return scaled


def _resize(images: np.ndarray, side: int) -> np.ndarray:
    import torch

    return torch.nn.functional.interpolate(
        torch.from_numpy(images), side, mode="bilinear", antialias=True
    ).numpy()
