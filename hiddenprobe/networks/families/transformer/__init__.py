"""The Small Transformer Zoo's encoders. A user's own transformer belongs to the family `module`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hiddenprobe.core.errors import WrongTensors
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.families.transformer.architecture import (
    NETWORKS,
    TransformerArchitecture,
    stored_tensors,
)
from hiddenprobe.networks.family import IMAGE_SHARE, Family, ProbeRoute, Routes, TensorSections
from hiddenprobe.networks.state_dicts import StateDict, pick_tensors, quoted

if TYPE_CHECKING:
    from torch import Tensor


SEQUENCE_LENGTH = 17  # tokens in a probe that bypasses an embedding


class TransformerFamily(Family[TransformerArchitecture, ArchitectureConfig]):
    """Probes enter as images ("input"), or as states at the first block ("tokens")."""

    name = "transformer"
    architecture_class = TransformerArchitecture
    config_class = ArchitectureConfig
    no_folder_reason = "for transformers of your own, give architecture.family as 'module'."

    def load(
        self, state_dict: StateDict, config: ArchitectureConfig
    ) -> tuple[TransformerArchitecture, list[np.ndarray]]:
        architecture = NETWORKS["mnist" if "embedding.conv1.weight" in state_dict else "agnews"]
        shapes = stored_tensors(architecture)
        # The text zoo's word embedding lies before the point at which probes enter.
        if strays := sorted(
            name for name in state_dict.keys() - shapes.keys() if not name.startswith("embedding.")
        ):
            raise WrongTensors(f"the Small Transformer Zoo's network has no place for {quoted(strays)}")
        return architecture, pick_tensors(state_dict, shapes)

    def forward(
        self,
        architecture: TransformerArchitecture,
        tensors: Sequence[Tensor],
        routes: Routes,
        capture: Capture,
    ) -> tuple[Tensor, Tensor]:
        from hiddenprobe.networks.families.transformer.forward import run

        return run(architecture, tensors, routes, capture)

    def probe_routes(
        self,
        architecture: TransformerArchitecture,
        count: int,
        image_share: float = IMAGE_SHARE,
        image_size: int | None = None,
    ) -> dict[str, ProbeRoute]:
        if not architecture.patch:
            return {"tokens": ProbeRoute((count, *architecture.input_shape), "states")}
        images = int(count * image_share)
        routes = {
            "tokens": ProbeRoute((count - images, SEQUENCE_LENGTH, architecture.width), "states"),
            "input": ProbeRoute((images, *architecture.input_shape), patch=architecture.patch),
        }
        return {name: route for name, route in routes.items() if route.shape[0]}

    def route_for(self, architecture: TransformerArchitecture, shape: Shape) -> str | None:
        return "tokens" if shape[1:] == (architecture.width,) else super().route_for(architecture, shape)

    def examples(self) -> list[TransformerArchitecture]:
        return [NETWORKS["mnist"]]

    def tensor_sections(self, architecture: TransformerArchitecture) -> TensorSections:
        def indices(section: str) -> list[int]:
            # The baselines' published sizes imply that they leave the position embedding out.
            names = enumerate(architecture.tensors())
            return [
                index for index, name in names if name.startswith(section) and name != "embedding.position"
            ]

        return TensorSections(indices("blocks"), indices("head"), indices("embedding"))


FAMILY = TransformerFamily()
