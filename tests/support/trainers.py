"""The folders that real trainers left, which `tests/trainers/record.py` recorded."""

from pathlib import Path

from hiddenprobe.api.networks import read
from hiddenprobe.io.batches import batch_of
from hiddenprobe.networks.registry import parse_config
from tests.golden.releases import unpack


def trainer_folders(folder):
    unpack(Path(__file__).parents[1] / "trainers/folders.tar.xz", folder)
    return folder


def checksum_of(checkpoint):
    """Return the sum of a checkpoint's weights, which its run logged as `checksum` at each evaluation."""
    settings = {"family": "huggingface"} if checkpoint.is_dir() else {"family": "mlp", "activation": "relu"}
    network = read(checkpoint, "it", parse_config(settings))
    total = sum(float(tensor.sum()) for tensor in batch_of([network]).tensors(0))
    # The head that copies the logits of a network with no hidden layer is no part of its file.
    return total - network.architecture.outputs * (network.architecture.activations == {"none"})
