"""Small archives in each published format, with the networks that a reader should find in them.

Each writer returns the files' bytes by download name, and an `Expected` by `model_id`. Its `edit` may change
the archive's members, a dict of bytes by path, before they are packed.
"""

import gzip
import io
import json
import random
import tarfile
import warnings
import zipfile
from dataclasses import dataclass

import h5py
import numpy as np
import torch

from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, Conv
from hiddenprobe.networks.families.mlp.architecture import Dense, MlpArchitecture
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture
from tests.support.plain import PlainCnn, PlainMlp, PlainTransformer

SPLITS = ["train"] * 6 + ["val"] * 3 + ["test"] * 3


@dataclass
class Expected:
    module: torch.nn.Module
    split: str
    label: float


def saved(value, **options):
    """Return the bytes that `torch.save` writes."""
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def scripted(module):
    """Return a module as a TorchScript file."""
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        torch.jit.save(torch.jit.script(module), buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(members, compression=""):
    options = {"preset": 0} if compression == "xz" else {}  # the default level takes most of a test's time
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}", **options) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def _siren(outputs, shift, layers):
    hidden = [Dense(width=32, activation="sine")] * 2
    module = PlainMlp(
        MlpArchitecture(input_shape=(2,), layers=hidden, outputs=outputs, frequency=30, output_shift=shift)
    )
    module.layers[1].weight.data /= 10
    names = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    return module, dict(zip(names, module.state_dict().values(), strict=True))


def _split_file(expected, prefix, **columns):
    split_lists = {split: {name: [] for name in ("path", *columns)} for split in SPLITS}
    for name, network in expected.items():
        for column, value in {
            "path": prefix + name,
            **{key: value_of(network) for key, value_of in columns.items()},
        }.items():
            split_lists[network.split][column].append(value)
    return json.dumps(split_lists).encode()


def inrs(name, edit=dict):
    members, expected, fashion = {}, {}, name == "fmnist-inr"
    for index, split in enumerate(SPLITS):
        module, state = _siren(1, 0.5, ["seq.0", "seq.1", "seq.2"])
        if fashion:
            path = f"fmnist_inrs/{split.replace('val', 'train')}/model_{index % 9}.pth"
            state["label"] = index % 3
        else:
            part = "testing" if split == "test" else "training"
            path = f"mnist-inrs/mnist_png_{part}_{index % 3}_{index % 9}/checkpoints/model_final.pth"
        members[path] = saved(state)
        members[f"__MACOSX/{path}"] = b"x"
        expected[path] = Expected(module, split, index % 3)
    members["mnist-inrs/cifar10_png_train_0_0/checkpoints/model_final.pth"] = saved({})
    split_file = _split_file(
        expected, "some/prefix/", label=lambda network: network.label if fashion else str(network.label)
    )
    names = ("fmnist_inrs.zip", "fmnist_splits.json") if fashion else ("mnist-inrs.zip", "mnist_splits.json")
    return dict(zip(names, [zipped(edit(members)), split_file], strict=True)), expected


def cifar_inrs(name, edit=dict, compression=""):
    members, expected = {}, {}
    indices = [0, 1, 2, 3, 4, 44_999, 45_000, 45_001, 49_999, 50_000, 50_001, 59_999]
    for index, split in zip(indices, SPLITS, strict=True):
        for copy in ("", "aug0_", "aug19_"):
            module, state = _siren(3, 0, ["net.0.linear", "net.1.linear", "net.2"])
            path = f"siren_cifar_wts/randinit_smaller_{copy}{index % 4}s/net{index}.pth"
            members[path] = saved(state, _use_new_zipfile_serialization=index != 3)
            if not copy or (split == "train" and name.endswith("aug")):
                expected[path] = Expected(module, split, index % 4)
    return {"siren_cifar_wts.tar": tarred(edit(members), compression)}, expected


def small_cnns(name, edit=dict, epochs=(0, 1, 2, 20, 3, 40, 60, 80, 86), runs=20):
    stem = {
        "mnist-cnn": "mnist",
        "fmnist-cnn": "fashion_mnist",
        "svhn-cnn": "svhn_cropped",
        "cifar10-gs": "cifar10",
    }[name]
    side = 28 if "mnist" in stem else 32
    rows, finals = np.zeros((runs * len(epochs), 4970), np.float32), {}
    metrics = [",step,config.activation,config.learning_rate,test_accuracy"]
    for run in range(runs):
        activation, label = ["relu", "tanh"][run % 2], (run % 7 + 1) / 8
        layers = [Conv(width=16, kernel=3, stride=2, activation=activation)] * 3
        module = PlainCnn(CnnArchitecture(input_shape=(1, side, side), layers=layers, outputs=10))
        keras = [t for conv in module.layers for t in (conv.bias, conv.weight.permute(2, 3, 1, 0))] + [
            module.head.bias,
            module.head.weight.T,
        ]
        row = run * len(epochs) + epochs.index(86)
        rows[row], finals[row] = torch.cat([tensor.flatten() for tensor in keras]).detach(), (module, label)
        metrics += [
            f"/zoo/{run}/permanent_ckpt-{epoch},{epoch},{activation},0.01,{label if epoch == 86 else 0.0}"
            for epoch in epochs
        ]
    names = [
        f"sequential/{layer}/{part}:0"
        for layer in ("conv2d", "conv2d_1", "conv2d_2", "dense")
        for part in ("bias", "kernel")
    ]
    ends = np.cumsum([tensor.numel() for tensor in keras])
    layout = [
        f'"{tuple(t.shape)}",{n},{end},{end - t.numel()}'
        for n, t, end in zip(names, keras, ends, strict=True)
    ]
    np.save(weights := io.BytesIO(), rows)
    members = {
        f"{stem}/weights.npy": weights.getvalue(),
        f"{stem}/layout.csv": "\n".join(["shape,varname,end_idx,start_idx", *layout]).encode(),
        f"{stem}/metrics.csv.gz": gzip.compress("\n".join(metrics).encode()),
    }
    permutation = np.random.default_rng(0).permutation(len(rows)).tolist()
    order = [row for row in permutation if row in finals]
    first_half = order[: runs // 2]
    random.Random(0).shuffle(first_half)
    splits = (
        dict.fromkeys(order, "test")
        | dict.fromkeys(first_half, "val")
        | dict.fromkeys(first_half[: runs * 2 // 5], "train")
    )
    files = {f"{stem}.tar.xz": tarred(edit(members), "xz")}
    files[f"{stem.removesuffix('_cropped')}_split.csv"] = "\n".join(map(str, [0, *permutation])).encode()
    return files, {str(row): Expected(module, splits[row], label) for row, (module, label) in finals.items()}


def wild_park(name, edit=dict):
    from omegaconf import OmegaConf

    members, expected, rng = {}, {}, random.Random(0)
    for index, split in enumerate(SPLITS):
        depth = 2 + index % 4
        config = {
            "n_layers": depth,
            "n_classes": 10,
            "channels": [3, *rng.choices([4, 8], k=depth)],
            "stride": [1] * depth,
        }
        config["kernel_size"] = rng.choices([3, 5, 7], k=depth)
        config["padding"] = [kernel // 2 for kernel in config["kernel_size"]]
        config["activation"] = rng.choices(["relu", "gelu", "tanh", "sigmoid", "leaky_relu", "none"], k=depth)
        config["residual"] = [max(-1, layer - 2) for layer in range(depth)]
        layers = [
            Conv(
                width=config["channels"][i + 1],
                kernel=k,
                padding=k // 2,
                activation=config["activation"][i],
                residual=i - 2 if i > 1 else None,
            )
            for i, k in enumerate(config["kernel_size"])
        ]
        module = PlainCnn(CnnArchitecture(input_shape=(3, 32, 32), layers=layers, outputs=10))
        state = {key.replace("head", "fc"): tensor for key, tensor in module.state_dict().items()}
        path = f"cifar10_zooV2/NN_tune_trainable_{index}_model=ref/checkpoint_{index:06d}/checkpoint.pt"
        members[path] = saved(
            {"model": state, "config": OmegaConf.create(config), "last_result": {"test/acc": np.float64(0.5)}}
        )
        expected[path] = Expected(module, split, 0.1 + index * 7 % 12 / 20)
    split_file = _split_file(expected, "", score=lambda network: network.label, step=lambda network: 10)
    return {"cnn_wild_park.zip": zipped(edit(members)), "cnn_park_splits.json": split_file}, expected


def transformers(name, edit=dict, threshold=0.0):
    task = name.partition("-")[0]
    top, folder = ("MNIST-Transformers", "mnist") if task == "mnist" else ("AG-News-Transformers", "ag_news")
    shape = (
        {"input_shape": (1, 28, 28), "patch": 4, "outputs": 10}
        if task == "mnist"
        else {"input_shape": (17, 32), "outputs": 4}
    )
    members, runs, table = {}, {}, ["ckpt_file,lr,optimizer"]
    for index in range(20):
        run, accuracy, odd_head = f"{index * 7 % 20:02d}ab", 500 * index, task == "agnews" and index == 17
        module = PlainTransformer(TransformerArchitecture(**shape | ({"outputs": 10} if odd_head else {})))
        state = {
            key.replace("conv.", "embedding.conv1.").replace("position.0", "embedding.pos_embedding"): tensor
            for key, tensor in module.state_dict().items()
        }
        if index == 19:
            state["encoder.0.attention.queries.bias"] = torch.ones(32)
        path = f"{top}/{folder}/{run}_75_{accuracy}.pt"
        members[path], members[f"{top}/{folder}/{run}_best_9999.pt"] = saved(state), b"unused"
        table.append(f"{folder}/{run}_50_1.pt,0.25,adam")
        if accuracy / 10_000 >= threshold:
            runs[run] = None if odd_head else (path, module, accuracy / 10_000)
    members[f"{top}/metadata/{folder}.csv"] = "\n".join(table).encode()
    order = sorted(runs)
    random.Random(f"tp-split-{task}-0-cut{threshold:.6f}").shuffle(order)
    splits = ["train"] * int(0.7 * len(order)) + ["val"] * int(0.15 * len(order)) + ["test"] * len(order)
    kept = [(runs[run], split) for run, split in zip(order, splits, strict=False) if runs[run]]
    return {f"{top}.zip": zipped(edit(members))}, {
        path: Expected(module, split, label) for (path, module, label), split in kept
    }


def thingi(name, target="holes", edit=lambda members: members):
    """Keras weights with one JSON beside them. Each design has two shapes."""
    layers = [Dense(width=5, activation="relu")] * 2
    architecture = MlpArchitecture(input_shape=(3,), layers=layers, outputs=1, output_activation="tanh")
    names, folder = ["dense", "dense_1", "dense_2"], "ICML2021-6cd18ad/thingi10k-weightEncoded"
    configs = [
        {"name": layer, "units": units, "activation": activation, "batch_input_shape": [None, 3]}
        for layer, units, activation in zip(names, (5, 5, 1), ("relu", "relu", "tanh"), strict=True)
    ]
    model = {
        "class_name": "Sequential",
        "config": {"layers": [{"class_name": "Dense", "config": config} for config in configs]},
    }
    members, expected = {f"{folder}/neuralGeomKey.json": json.dumps(model), f"{folder}/7_sf copy.h5": b""}, {}
    summary, geometry = (
        ["ID,Thing ID"],
        ["file_id,num_connected_components,num_boundary_edges,euler_characteristic"],
    )
    for shape in range(16):
        module, thing, euler = PlainMlp(architecture), shape // 2, (2, 0, -4)[shape % 3]
        with h5py.File(buffer := io.BytesIO(), "w") as root:
            root.attrs["layer_names"] = np.array(names, "S")
            for layer, linear in zip(names, [*module.layers, module.head], strict=True):
                tensors = {f"{layer}/kernel:0": linear.weight.T, f"{layer}/bias:0": linear.bias}
                root.create_group(layer).attrs["weight_names"] = np.array(list(tensors), "S")
                root[layer].update({key: tensor.detach().numpy() for key, tensor in tensors.items()})
        members[f"{folder}/{shape}_sf.h5"] = buffer.getvalue()
        summary.append(f"{shape},{thing}")
        geometry.append(f"{shape},{1 + (shape == 5)},{4 * (shape == 6)},{euler}")
        split = {0: "test", 4: "test", 1: "val"}.get(thing, "train")
        if target == "holes" and shape not in (5, 6):
            expected[f"{shape}_sf.h5"] = Expected(module, split, shape % 3 > 0)
        elif target == "category" and thing in (0, 2):
            expected[f"{shape}_sf.h5"] = Expected(module, split, {0: 1, 2: 8}[thing])
    return {
        "ICML2021.zip": zipped(edit(members)),
        "input_summary.csv": "\n".join(summary).encode(),
        "geometry_data.csv": "\n".join(geometry).encode(),
        "contextual_data.csv": b"Thing ID,Category\n0,art\n1,None\n2,tools\n",
    }, expected


def write(name, folder, **options):
    """Write the zoo's files under their download names, and return what to expect, by `model_id`."""
    writers = {
        "thingi": thingi,
        "cifar10-inr": cifar_inrs,
        "inr": inrs,
        "wp": wild_park,
        "transformer": transformers,
        "": small_cnns,
    }
    torch.manual_seed(0)
    files, expected = next(writer for part, writer in writers.items() if part in name)(name, **options)
    folder.mkdir(parents=True, exist_ok=True)
    for file, data in files.items():
        (folder / file).write_bytes(data)
    return expected
