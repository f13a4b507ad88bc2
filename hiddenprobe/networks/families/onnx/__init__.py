"""Any ONNX graph, as onnxruntime runs it. It passes no gradient, so its probes are never learned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.onnx import probes
from hiddenprobe.networks.families.onnx.architecture import OnnxArchitecture, OnnxConfig
from hiddenprobe.networks.family import IMAGE_SHARE, Bank, Family, OpenedFolder, ProbeRoute, Routes
from hiddenprobe.networks.family import Path as Implementation
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.state_dicts import StateDict

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from hiddenprobe.networks.batch import NetworkBatch
    from hiddenprobe.networks.reference_batch import ReferenceBatch


def is_onnx_file(path: Path) -> bool:
    return path.name.lower().endswith((".onnx", ".onnx.gz"))


class OnnxFamily(Family[OnnxArchitecture, OnnxConfig]):
    """Each checkpoint is an `.onnx` or `.onnx.gz` file, which stays by reference."""

    name = "onnx"
    architecture_class = OnnxArchitecture
    config_class = OnnxConfig
    folder_noun = ".onnx file"
    has_lazy_weights = True
    requirements = ("onnx", "onnxruntime")

    def checkpoints_among(self, weight_files: list[Path], other_files: list[Path]) -> list[Path]:
        return list(filter(is_onnx_file, (*weight_files, *other_files)))

    def check_installed(self) -> None:
        if not find_spec("onnxruntime"):
            raise InputError(
                "the family onnx needs onnxruntime, from the extra hiddenprobe[onnx]. In a clone, run: "
                "pip install '.[onnx]'"
            )

    def load(self, state_dict: StateDict, config: OnnxConfig) -> NoReturn:
        raise Unreadable(
            "wrong settings", "the family onnx reads files. Give one that `torch.onnx.export` wrote"
        )

    def open_folder(self, name: str, config: OnnxConfig) -> OpenedFolder:
        self.check_installed()
        from hiddenprobe.networks.families.onnx.describe import describe

        return describe(name, config)

    def read_tensors(
        self, architecture: OnnxArchitecture, reference: Reference, device: torch.device
    ) -> Sequence[Tensor]:
        import torch

        from hiddenprobe.networks.families.onnx.files import model_of, weights_of

        arrays = weights_of(model_of(reference)).values()
        return [torch.tensor(array, device=device).nan_to_num_(0, 0, 0) for array in arrays]

    def config_of(self, architecture: OnnxArchitecture) -> OnnxConfig:
        return OnnxConfig(family=self.name)

    def forward_batch(
        self, networks: NetworkBatch, routes: Routes, capture: Capture, path: Implementation
    ) -> tuple[Tensor, Tensor]:
        self.check_installed()
        import torch

        from hiddenprobe.networks.families.onnx.running import respond
        from hiddenprobe.networks.trace import merge

        inputs, parts = routes["input"], []
        for row, reference in enumerate(cast("ReferenceBatch", networks).references):
            architecture = cast(OnnxArchitecture, networks.architectures[row])
            layers = architecture.layers
            kept = [layer for depth, layer in enumerate(layers) if capture.keeps(depth, len(layers))]
            try:
                arrays = respond(architecture, reference, inputs.detach().cpu().numpy(), kept)
            except Unreadable as error:
                raise InputError(f"{reference.path}: {error}.") from None
            output, hidden = (
                torch.from_numpy(array).to(inputs.device)[None].contiguous() for array in arrays
            )
            parts.append(([row], output, hidden))
        return merge(parts)

    def forward_blank(
        self, architecture: OnnxArchitecture, routes: Routes, capture: Capture
    ) -> tuple[Tensor, Tensor]:
        import torch

        if capture.reduce != "moments":
            raise InputError(
                f"the family onnx keeps a channel's moments, not the reduction '{capture.reduce}'."
            )
        count = len(routes["input"])
        return torch.zeros(1, count, architecture.outputs), torch.zeros(1, 1, count, 2)

    def probe_routes(
        self,
        architecture: OnnxArchitecture,
        count: int,
        image_share: float = IMAGE_SHARE,
        image_size: int | None = None,
    ) -> dict[str, ProbeRoute]:
        return {"input": ProbeRoute((count, *architecture.input_shape), is_learnable=False)}

    def default_bank(
        self,
        architecture: OnnxArchitecture,
        count: int,
        rng: np.random.Generator,
        input_range: tuple[float, float],
    ) -> Bank | None:
        if not any(each.vocabulary for each in architecture.probed):
            return None
        drawn = probes.draw_probes(architecture.inputs, count, rng, input_range)
        return {"input": drawn.reshape(count, *architecture.input_shape)}

    def array_bank(self, architecture: OnnxArchitecture, array: np.ndarray) -> Bank:
        shape = architecture.input_shape
        if array.ndim == 2 and array.shape[1] == math.prod(shape):  # as the family mlp takes them
            array = array.reshape(len(array), *shape)
        bank = super().array_bank(architecture, array)
        probes.check_integers(architecture.probed, bank["input"])
        return bank


FAMILY = OnnxFamily()
