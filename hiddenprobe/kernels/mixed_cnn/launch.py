"""The kernels as one autograd function, from probes to the statistics of every observed map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv, next_power_of_2

from hiddenprobe.core.devices import convolves_in_tf32
from hiddenprobe.kernels.mixed_cnn import convolve, statistics
from hiddenprobe.kernels.mixed_cnn.shared import VECTOR
from hiddenprobe.kernels.mixed_cnn.table import LayerRow


@dataclass(frozen=True)
class LaunchPlan:
    """The sizes of the launches. They depend on all of a zoo's architectures, and never on a batch.

    Attributes:
        table: The (architectures, L, fields) table on the host.
        probes: N.
        grid: Whether the statistics include those of the 4x4 cells.
        with_pre: Whether the pre-activations are summarised as well as the post-activations.
    """

    table: np.ndarray
    probes: int
    grid: bool
    with_pre: bool

    def field(self, name: str) -> np.ndarray:
        return self.table[..., LayerRow._fields.index(name)].astype(np.int64)

    @cached_property
    def channels(self) -> int:
        """C. A matrix product needs at least 16."""
        return max(16, next_power_of_2(int(max(self.field("inputs").max(), self.field("channels").max()))))

    @cached_property
    def block(self) -> int:
        """The pixels of one program."""
        return min(128, 8192 // self.channels)

    @cached_property
    def map_size(self) -> int:
        return self.probes * int((self.field("height") * self.field("width")).max()) * self.channels

    @cached_property
    def columns(self) -> int:
        """The length of a row in a layer's matrix."""
        block = convolve.PATCH_BLOCK.value
        return cdiv(int(self.field("kernel").max()) ** 2 * self.channels, block) * block

    def forward_programs(self, depth: int) -> int:
        pixels = self.field("height")[:, depth] * self.field("width")[:, depth]
        return cdiv(self.probes * int(pixels.max()), self.block)

    def backward_programs(self, depth: int) -> int:
        """Return the programs for one network: the blocks of the largest phase, times the phases."""
        strides = np.pad(self.field("stride"), [(0, 0), (0, 1)], constant_values=1)[:, depth + 1]
        names = ("height", "width") if depth >= 0 else ("in_height", "in_width")
        height, width = (-(-self.field(name)[:, max(depth, 0)] // strides) for name in names)
        return int((strides**2 * -(-self.probes * height * width // self.block)).max())

    def options(self, precision: str) -> dict[str, Any]:
        """Return what both convolution kernels take. The warps and stages were the best on an H200."""
        sizes = {"depths": self.table.shape[1], "probes": self.probes, "map_size": self.map_size}
        tile = {"columns": self.columns, "C": self.channels, "PIXELS": self.block, "PRECISION": precision}
        return sizes | tile | {"num_warps": 4, "num_stages": 3}


class MapStatistics(torch.autograd.Function):
    """(N, channels, H, W) images -> (sites, B, L, N, rows, C). The post-activations are the first site."""

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, values: Tensor, offsets: Tensor, table: Tensor, plan: LaunchPlan
    ) -> Tensor:
        networks, depths, _ = table.shape
        source = functional.pad(images.permute(0, 2, 3, 1), (0, -images.shape[1] % VECTOR.value)).contiguous()
        keep_pre = plan.with_pre or ctx.needs_input_grad[0]
        post_maps = source.new_empty(networks, depths, plan.map_size)
        pre_maps = torch.empty_like(post_maps) if keep_pre else post_maps
        # Three TF32 products together are as exact as float32.
        options = plan.options("tf32" if convolves_in_tf32() else "tf32x3")
        matrices = _matrices(values, offsets, table, plan, transpose=False)
        for depth in range(depths):
            convolve.forward_depth[plan.forward_programs(depth), networks](
                source, pre_maps, post_maps, matrices, values, offsets, table, depth,
                FIRST=depth == 0, KEEP_PRE=keep_pre, **options,
            )  # fmt: skip

        sites = [post_maps, pre_maps] if plan.with_pre else [post_maps]
        shape = len(sites), networks, depths, plan.probes
        rows = statistics.GRID_ROWS.value if plan.grid else 2
        extreme_rows = statistics.REGIONS.value + 1 if plan.grid else 1
        summaries = source.new_zeros(*shape, rows, plan.channels)
        extremes = table.new_empty(*shape, extreme_rows, plan.channels)
        sizes = plan.probes, plan.map_size, plan.grid, plan.channels
        summarise = statistics.summarise[networks * depths, plan.probes]
        for site, maps in enumerate(sites):
            summarise(maps, table, summaries[site], extremes[site], *sizes)
        ctx.save_for_backward(values, offsets, table, summaries, extremes)
        ctx.maps, ctx.plan, ctx.options = [pre_maps, post_maps], plan, options
        ctx.source_shape, ctx.image_channels = source.shape, images.shape[1]
        return summaries

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, offsets, table, summaries, extremes = ctx.saved_tensors
        # The gradients take the place of the post-activations, so a second backward pass must fail.
        (pre_maps, grads), plan = ctx.maps, ctx.plan
        ctx.maps = None
        networks, depths, _ = table.shape
        statistics.spread_gradient[networks * depths, plan.probes](
            pre_maps, grads, table, summaries, grad.contiguous(), extremes, plan.probes, plan.map_size,
            networks * depths * plan.probes, plan.with_pre, plan.grid, plan.channels,
        )  # fmt: skip
        matrices = _matrices(values, offsets, table, plan, transpose=True)
        image_grads = grads.new_empty(networks, *ctx.source_shape)
        for depth in reversed(range(-1, depths)):
            convolve.backward_depth[plan.backward_programs(depth), networks](
                image_grads, pre_maps, grads, matrices, table, depth,
                image_size=ctx.source_shape.numel(), TO_IMAGES=depth < 0, **ctx.options,
            )  # fmt: skip
        return image_grads.sum(0)[..., : ctx.image_channels].permute(0, 3, 1, 2), None, None, None, None


def _matrices(values: Tensor, offsets: Tensor, table: Tensor, plan: LaunchPlan, transpose: bool) -> Tensor:
    networks, depths, _ = table.shape
    matrices = values.new_empty(networks * depths, plan.channels, plan.columns)
    convolve.pack_weights[networks * depths, plan.columns // convolve.PATCH_BLOCK.value](
        values, offsets, table, matrices, depths, plan.columns, plan.channels, transpose
    )
    return matrices
