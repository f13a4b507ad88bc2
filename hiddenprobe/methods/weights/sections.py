"""The three parts of a transformer's weights, which its baselines read through separate branches."""

from collections.abc import Sequence
from typing import TypeVar

from hiddenprobe.networks.architecture import Architecture

T = TypeVar("T")
PER_BLOCK = 8  # query, key, value, mix, and the weight and bias of two affine maps


def sections(architecture: Architecture, tensors: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """The blocks, the classifier and any embedding. Published sizes imply that positions are left out."""
    named = [
        pair for pair in zip(architecture.tensors(), tensors, strict=True) if pair[0] != "embedding.position"
    ]
    blocks, head, embedding = (
        [each for name, each in named if name.startswith(part)] for part in ("blocks", "head", "embedding")
    )
    return blocks, head, embedding
