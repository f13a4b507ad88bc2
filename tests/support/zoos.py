"""Seeded random networks, and small zoos of them."""

import copy
from collections import Counter

import numpy as np
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, Conv
from hiddenprobe.networks.families.mlp.architecture import Dense, MlpArchitecture
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.networks.registry import layout_of
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.padded import pad_table
from hiddenprobe.zoo.table import ZooRecord, zoo_table
from tests.support.plain import ACTIVATIONS, PlainCnn, PlainMlp, PlainTransformer


def random_cnn(rng, residuals=True):
    """Draw a CNN of any depth, width, kernel (even too), stride and padding, for a 2x12x10 input."""
    layers, sizes, size = [], [], np.array([12, 10])
    for depth in range(rng.integers(1, 6)):
        kernel, stride = int(rng.choice([1, 2, 3, 5])), int(rng.choice([1, 1, 1, 2]))
        padding = kernel // 2 if rng.random() < 0.7 or size.min() < kernel else 0
        size = (size + 2 * padding - kernel) // stride + 1
        joinable = [j for j in range(depth) if sizes[j] == tuple(size) and residuals]
        sizes.append(tuple(size))
        layers.append(
            Conv(
                width=int(rng.integers(1, 9)),
                kernel=kernel,
                stride=stride,
                padding=padding,
                activation=str(rng.choice(list(ACTIVATIONS))),
                residual=int(rng.choice(joinable)) if joinable and rng.random() < 0.7 else None,
            )
        )
    return PlainCnn(CnnArchitecture(input_shape=(2, 12, 10), layers=layers, outputs=3))


def random_cnns(seed, count, **options):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    return [random_cnn(rng, **options).double() for _ in range(count)]


def random_mlps(seed, count, residuals=False):
    """Draw MLPs, a few of each of several architectures."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)

    def architecture():
        widths = rng.integers(2, 9, size=rng.integers(1, 5))
        layers = [Dense(width=int(width), activation=str(rng.choice(list(ACTIVATIONS)))) for width in widths]
        return MlpArchitecture(
            input_shape=(2,),
            layers=layers,
            outputs=3,
            frequency=rng.choice([1, 30]),
            output_shift=rng.random(),
        )

    architectures = [architecture() for _ in range(1 + count // 2)]
    return [PlainMlp(architectures[rng.integers(len(architectures))]).double() for _ in range(count)]


def random_transformers(seed, count, residuals=False, **shape):
    torch.manual_seed(seed)
    shape = {"input_shape": (2, 4, 6), "patch": 2, "width": 8, "inner": 6, "outputs": 3} | shape
    return [PlainTransformer(TransformerArchitecture(**shape)).double() for _ in range(count)]


def batch_of(modules, max_waste=2.0):
    padding = choose_padding(Counter(module.architecture for module in modules), max_waste)
    layouts = [
        layout_of(module.architecture.model_dump_json(), padding.slots(module.architecture))
        for module in modules
    ]
    return NetworkBatch.of(
        layouts, [layout.pad(module.flat()) for layout, module in zip(layouts, modules, strict=True)]
    )


def info_of(modules, classes=None):
    return ZooInfo.of({module.architecture for module in modules}, stored_task(classes))


@torch.no_grad()
def permuted(module, seed=0, rebase=0.3):
    """Return the same function with every hidden layer's neurons reordered. There must be no residuals.

    A transformer's heads are also reordered, and each gets a new basis, about `rebase` from the identity.
    """
    module, generator = copy.deepcopy(module), torch.Generator().manual_seed(seed)
    if isinstance(module, PlainTransformer):
        for block in module.encoder:
            _rebase_attention(block, generator, rebase)
        pairs = [(block.fc1, block.fc2) for block in module.encoder]
    else:
        pairs = zip(module.layers, [*module.layers[1:], module.head], strict=True)
    for layer, following in pairs:
        order = torch.randperm(len(layer.bias), generator=generator)
        layer.weight.copy_(layer.weight[order])
        layer.bias.copy_(layer.bias[order])
        following.weight.copy_(following.weight[:, order])
    return module


@torch.no_grad()
def rescaled(module, sign):
    """Return the same function with each hidden neuron's `sign` flipped at random, or else rescaled."""
    module = copy.deepcopy(module)
    for layer, following in zip(module.layers, [*module.layers[1:], module.head], strict=True):
        factor = torch.randn_like(layer.bias).sign() if sign else torch.randn_like(layer.bias).exp()
        layer.weight.transpose(0, -1).mul_(factor)
        layer.bias.mul_(factor)
        following.weight.transpose(1, -1).div_(factor)
    return module


def alike(family, activations, count, seed=0):
    """Return networks of one shape, which take the activations in turn."""
    torch.manual_seed(seed)

    def build(activation):
        if family == "mlp":
            layers = [Dense(width=width, activation=activation) for width in (5, 4, 6)]
            return PlainMlp(MlpArchitecture(input_shape=(2,), layers=layers, outputs=3, frequency=7))
        layers = [Conv(width=width, kernel=side, activation=activation) for width, side in ((4, 3), (3, 2))]
        return PlainCnn(CnnArchitecture(input_shape=(2, 6, 6), layers=layers, outputs=3))

    return [build(activations[index % len(activations)]).double() for index in range(count)]


def _rebase_attention(block, generator, rebase):
    query, key, value, out = (layer.weight for layer in block.attention.children())
    heads = [matrix.clone().chunk(block.heads)[::-1] for matrix in (query, key, value, out.T)]
    for head, (q, k, v, o) in enumerate(zip(*heads, strict=True)):
        r, s = torch.eye(len(q)) + rebase * torch.randn(2, len(q), len(q), generator=generator, dtype=q.dtype)
        rows = slice(head * len(q), (head + 1) * len(q))
        query[rows], key[rows], value[rows], out.T[rows] = r.T @ q, r.inverse() @ k, s.T @ v, s.inverse() @ o


def padded_table(modules, labels, split="train"):
    records = [
        ZooRecord(f"{split}{index:04d}", f"{split}{index}", split, label, module.architecture, module.flat())
        for index, (module, label) in enumerate(zip(modules, labels, strict=True))
    ]
    padding = choose_padding(Counter(module.architecture for module in modules), 2.0)
    return pad_table(zoo_table(records, {}), padding, info_of(modules).max_depth)


def written(table, folder, name, file_count=1):
    """Write `table` as `file_count` Parquet files, with its rows dealt out among them."""
    files = [Location.of(folder / f"{name}-{index}.parquet") for index in range(file_count)]
    for index, file in enumerate(files):
        file.write(arrow.to_parquet(table.take(np.arange(index, len(table), file_count))))
    return files
