"""The kernel head's blocks of summaries, besides those of outputs and hidden layers. Each is (B, columns)."""

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.methods.probing.hiddenprobe.level_sets import minkowski_functionals
from hiddenprobe.methods.weights.statnn.model import STATISTICS, statistics
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.summaries import LAYER_STATISTICS, sampled_columns, signed_log, spread

WEIGHT_UNIT = 1e-3  # weights' statistics are logarithmic above it
LAYERS_BLOCK = 3  # the first of `hidden_blocks`, which follow `output_blocks`
SIZES = (1, 2)  # among a layer's statistics: its units' mean logarithms of spread and of size


def picture_blocks(pictures: Tensor) -> list[Tensor]:
    """Given (B, C, side, ...), return the picture, and the topology and the size of its level sets."""
    functionals = signed_log(minkowski_functionals(pictures.mean(1)))
    return [signed_log(pictures).flatten(1), functionals[:, 0], functionals[:, 1:].flatten(1)]


def weight_block(networks: NetworkBatch, largest: Architecture) -> Tensor:
    """Return StatNN's statistics, for as many matrices and then vectors as the zoo's `largest` has."""
    wanted = _matrices_and_vectors(largest)
    block = torch.zeros(len(networks), sum(map(len, wanted)), STATISTICS, device=networks.values.device)
    for rows, architecture, tensors in networks.by_architecture():
        by_tensor = torch.stack([statistics(tensor.float()) for tensor in tensors], 1)
        by_tensor = functional.pad(by_tensor, (0, 0, 0, 1))  # slot -1 stands for a kind that it lacks
        slots = [
            (own or [-1])[position]
            for own, theirs in zip(_matrices_and_vectors(architecture), wanted, strict=True)
            for position in spread(len(own), len(theirs))
        ]
        block[upload(rows, block.device)] = by_tensor[:, slots]
    block[:, :, 1].sqrt_()  # the variance
    return signed_log(block / WEIGHT_UNIT).flatten(1)


def size_columns(layer_count: int, most: int) -> list[int]:
    """Return where the layers' sizes lie in their block, once that is sampled down to `most` columns."""
    kept = sampled_columns(layer_count * LAYER_STATISTICS, most).tolist()
    return [position for position, column in enumerate(kept) if column % LAYER_STATISTICS in SIZES]


def _matrices_and_vectors(architecture: Architecture) -> tuple[list[int], list[int]]:
    ranks = list(enumerate(map(len, architecture.tensors().values())))
    return [slot for slot, rank in ranks if rank > 1], [slot for slot, rank in ranks if rank <= 1]
