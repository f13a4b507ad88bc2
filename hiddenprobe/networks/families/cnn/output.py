"""The activation after a CNN's head, for a batch in which it may differ from network to network."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hiddenprobe.networks.activations import OUTPUT_ACTIVATIONS
from hiddenprobe.networks.architecture_table import derive, describe_each, select
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture


def activate_outputs(cnns: Sequence[Any], logits: Tensor) -> Tensor:
    """Apply each network's `output_activation` to its row of (B, N, C) `logits`, without a host read."""
    outputs = logits
    for name in derive(cnns, _output_activations):
        has_it = describe_each(cnns, logits.device, _ends_in, name)[:, 0]
        outputs = select(has_it, OUTPUT_ACTIVATIONS[name](logits).to(logits.dtype), outputs)
    return outputs


def _output_activations(cnns: Sequence[CnnArchitecture]) -> list[str]:
    return sorted({cnn.output_activation for cnn in cnns} - {"none"})


def _ends_in(cnn: CnnArchitecture, name: str) -> list[bool]:
    return [cnn.output_activation == name]
