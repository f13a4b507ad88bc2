"""The default method's head for a small zoo: a kernel machine on summaries of the networks.

E counts the training networks that it keeps as examples, and K the blocks of their summaries.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.probing.hiddenprobe import novelty, ranks
from hiddenprobe.methods.probing.hiddenprobe.blocks import LAYERS_BLOCK, picture_blocks, size_columns
from hiddenprobe.methods.probing.hiddenprobe.inputs import ExtendedTrace
from hiddenprobe.methods.probing.hiddenprobe.redraw import Redrawer
from hiddenprobe.methods.probing.hiddenprobe.settings import HiddenProbeSettings
from hiddenprobe.networks import summaries
from hiddenprobe.probes.labels import checked_labels, label_scores

MAX_COLUMNS = 1024  # of a block; a wider one is sampled
MAX_DEVIATIONS = 6  # from the examples' mean, at which a summary is cut off
MIN_STD = 1e-3
CHUNK_NUMBERS = 2**19  # of the outputs that are summarised at once


class KernelReadout(Model):
    """A linear head on a network's similarity to each example.

    The similarity mixes 2 (K + 1) kernels: a Laplacian and a linear one for each block, and for all together.
    `kernel_fit` chooses the mixture and the head.
    """

    head: nn.Linear
    examples: Tensor  # (E, columns), standardised
    mean: Tensor
    std: Tensor
    mean_distance: Tensor  # (K,) between examples
    mixture: Tensor
    knots: Tensor  # as in `ranks`, if the head predicts the label's rank. Otherwise it is empty.
    limits: Tensor  # of `novelty`, or empty

    def __init__(self, settings: HiddenProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        self.layer_count = len(shapes.layers)
        self.size_columns = size_columns(self.layer_count * shapes.numbers, MAX_COLUMNS)
        self.redrawer = Redrawer(settings.picture, shapes.zoo) if settings.redraws else None
        self.probe_labels = None
        if settings.probe_labels:
            self.probe_labels = checked_labels(
                np.array(settings.probe_labels), shapes.probes, shapes.zoo.architecture
            )
        for name in ("examples", "mean", "std", "mean_distance", "mixture", "knots", "limits"):
            self.register_buffer(name, torch.empty(0))
        self.head = nn.Linear(1, shapes.targets)
        self.register_load_state_dict_pre_hook(KernelReadout._before_loading)

    def summarise(self, trace: ExtendedTrace) -> list[Tensor]:
        def of_outputs(output: Tensor) -> list[Tensor]:
            return list(map(_narrowed, summaries.output_blocks(output)))

        blocks = list(in_chunks(of_outputs, trace.output[0].numel(), trace.output, limit=CHUNK_NUMBERS))
        if self.layer_count:
            blocks += summaries.hidden_blocks(trace, self.layer_count)
        if self.redrawer:
            blocks += picture_blocks(self.redrawer(trace))
        if trace.weight_statistics is not None:
            blocks.append(trace.weight_statistics)
        if self.probe_labels is not None:
            scores = [label_scores(output, self.probe_labels) for output in trace.output.cpu().numpy()]
            means = np.array([[by_probe.mean() for by_probe in each.values()] for each in scores])
            blocks.append(summaries.signed_log(torch.from_numpy(means).to(trace.output.device)))
        return [_narrowed(block).to(self.head.weight.dtype) for block in blocks]

    def set_examples(self, blocks: list[Tensor], groups: np.ndarray) -> None:
        """Keep these summaries, and make the head as wide as their number."""
        columns = torch.cat(blocks, 1)
        self.mean, self.std = columns.mean(0), columns.std(0, correction=0) + MIN_STD
        self.examples = torch.cat(self._standardised(blocks), 1).half()
        sample = self._standardised([block[:256] for block in blocks])
        self.mean_distance = (
            torch.stack([torch.cdist(block, block, p=1).mean() for block in sample]) + MIN_STD
        )
        self._resize_head(len(columns))
        self.limits = novelty.limits(self._with_sizes(self._example_blocks(blocks)), groups)

    def is_familiar(self, trace: ExtendedTrace) -> Tensor | None:
        if not len(self.limits):
            return None
        blocks = self.summarise(trace)
        own, examples = map(self._with_sizes, (self._standardised(blocks), self._example_blocks(blocks)))
        return (novelty.novelty(own, examples) <= self.limits).all(1)

    def kernels(self, blocks: list[Tensor], example_count: int | None = None) -> Tensor:
        """Return (B, examples, 2 (K + 1)): each kernel's value for the first examples, or for all."""
        pairs = list(
            zip(self._standardised(blocks), self._example_blocks(blocks, example_count), strict=True)
        )
        distances = torch.stack([torch.cdist(own, theirs, p=1) for own, theirs in pairs], 2)
        products = torch.stack([own @ theirs.T / own.shape[1] for own, theirs in pairs], 2)
        distances, products = (
            torch.cat([by_block, by_block.mean(2, keepdim=True)], 2)
            for by_block in (distances / self.mean_distance, products)
        )
        return torch.cat([(-distances / 2).exp(), products / 2], 2)

    def forward_features(self, trace: ExtendedTrace) -> Tensor:
        return self.kernels(self.summarise(trace)) @ self.mixture

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else ranks.to_labels(self.head(features), self.knots)

    def _example_blocks(self, like: list[Tensor], count: int | None = None) -> tuple[Tensor, ...]:
        return self.examples[:count].to(self.mean).split([block.shape[1] for block in like], 1)

    def _with_sizes(self, blocks: Sequence[Tensor]) -> list[Tensor]:
        """Return the blocks, after one with the hidden layers' sizes, which may have no columns."""
        return [blocks[LAYERS_BLOCK if self.layer_count else 0][:, self.size_columns], *blocks]

    def _standardised(self, blocks: list[Tensor]) -> tuple[Tensor, ...]:
        columns = ((torch.cat(blocks, 1) - self.mean) / self.std).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return columns.split([block.shape[1] for block in blocks], 1)

    def _resize_head(self, example_count: int) -> None:
        self.head.weight = nn.Parameter(self.head.weight.new_zeros(self.head.out_features, example_count))
        self.head.in_features = example_count

    def _before_loading(self, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            setattr(self, name, torch.empty_like(state[prefix + name], device=buffer.device))
        self._resize_head(len(self.examples))


def _narrowed(block: Tensor) -> Tensor:
    return block[:, summaries.sampled_columns(block.shape[1], MAX_COLUMNS).to(block.device)]
