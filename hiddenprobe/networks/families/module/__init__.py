"""Any `nn.Module` of the user's own, built by their factory and observed through forward hooks."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.user_code import needs_trusted_code
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.module.architecture import ModuleArchitecture
from hiddenprobe.networks.families.module.config import ModuleConfig
from hiddenprobe.networks.family import IMAGE_SHARE, Bank, Family, ProbeRoute, Routes
from hiddenprobe.networks.state_dicts import StateDict

if TYPE_CHECKING:
    from torch import Tensor

    from hiddenprobe.networks.batch import NetworkBatch


class ModuleFamily(Family[ModuleArchitecture, ModuleConfig]):
    """The user's own class. One instance runs every checkpoint, through `functional_call`."""

    name = "module"
    architecture_class = ModuleArchitecture
    config_class = ModuleConfig

    def load(
        self, state_dict: StateDict, config: ModuleConfig
    ) -> tuple[ModuleArchitecture, list[np.ndarray]]:
        from hiddenprobe.networks.families.module.loading import load_tensors
        from hiddenprobe.networks.families.module.observed_layers import describe

        assert config.factory
        assert config.input_shape
        arguments = json.dumps(config.arguments or {}, sort_keys=True)
        described = describe(
            config.factory, arguments, config.input_shape, config.layers, 2, config.vocabulary
        )
        return load_tensors(state_dict, described.architecture)

    def state_dict(self, architecture: ModuleArchitecture, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        from hiddenprobe.networks.families.module.encodings import DTYPES, decode

        state = super().state_dict(architecture, tensors)
        return state | {
            name: decode(state[name], encoding, DTYPES[encoding]) for name, encoding in architecture.encodings
        }

    def activations_per_probe(self, architecture: ModuleArchitecture, shape: Shape) -> int:
        """Only images are counted, as two maps of the first layer: later ones shrink as they widen."""
        return 2 * architecture.widths[0] * math.prod(shape[1:]) if len(shape) > 2 else 0

    def forward(
        self, architecture: ModuleArchitecture, tensors: Sequence[Tensor], routes: Routes, capture: Capture
    ) -> tuple[Tensor, Tensor]:
        from hiddenprobe.networks.families.module.forward import run

        return run(architecture, tensors, routes, capture)

    def probe_routes(
        self,
        architecture: ModuleArchitecture,
        count: int,
        image_share: float = IMAGE_SHARE,
        image_size: int | None = None,
    ) -> dict[str, ProbeRoute]:
        if not architecture.vocabulary:
            return super().probe_routes(architecture, count)
        shape = (count, *architecture.input_shape)
        return {"input": ProbeRoute(shape, "integers", scale=architecture.vocabulary)}

    def array_bank(self, architecture: ModuleArchitecture, array: np.ndarray) -> Bank:
        bank, vocabulary = super().array_bank(architecture, array), architecture.vocabulary
        if not vocabulary:
            return bank
        if (array != array.round()).any() or array.min() < 0 or array.max() >= vocabulary:
            raise InputError(
                f"{architecture.factory} takes whole numbers from 0 to {vocabulary - 1}, but these lie "
                f"between {array.min():g} and {array.max():g}. The setting 'vocabulary' is the limit."
            )
        return {"input": array.astype(np.int64)}

    def examples(self) -> list[ModuleArchitecture]:
        from hiddenprobe.networks.families.module.observed_layers import describe

        arguments = json.dumps({"d_model": 16, "nhead": 2, "dim_feedforward": 32, "batch_first": True})
        return [describe("torch.nn:TransformerEncoderLayer", arguments, (4, 16), None).architecture]

    def rehearse(
        self, networks: NetworkBatch, config: ModuleConfig, capture: Capture, learns_probes: bool
    ) -> list[str]:
        from hiddenprobe.networks.families.module.rehearsal import rehearse

        return rehearse(networks, config, capture, learns_probes)

    def code_check(self, architecture: ModuleArchitecture) -> list[list[float]]:
        from hiddenprobe.networks.families.module.factory_check import reference_responses

        return reference_responses(architecture)

    def with_trusted_code(
        self, architecture: ModuleArchitecture, config: ModuleConfig, factory: str | None, saved_check: Any
    ) -> tuple[ModuleArchitecture, ModuleConfig]:
        from hiddenprobe.networks.families.module.factory_check import responds_alike

        if not factory:
            raise needs_trusted_code("factory", architecture.factory)
        rebuilt = _rebuilt(architecture, factory, config, architecture.tap_rules)
        differs = (
            f"{factory} makes another model than {architecture.factory} did when the predictor was trained"
        )
        if (rebuilt.state, rebuilt.taps) != (architecture.state, architecture.taps):
            raise InputError(f"{differs}.")
        if saved_check is not None and not responds_alike(rebuilt, saved_check):
            raise InputError(
                f"{differs}: its tensors have the same shapes, but it computes other outputs from the same "
                "weights. Use the code as it was, or fit again."
            )
        return rebuilt, config.model_copy(update={"factory": factory})

    def as_configured(
        self,
        architecture: ModuleArchitecture,
        config: ModuleConfig,
        trained_on: ModuleArchitecture,
        name: str,
    ) -> ModuleArchitecture:
        assert config.factory
        rebuilt = _rebuilt(architecture, config.factory, config, trained_on.tap_rules)
        if rebuilt.state != architecture.state:
            raise InputError(f"{name} has other tensors than {rebuilt.factory} makes.")
        return rebuilt


def _rebuilt(
    architecture: ModuleArchitecture, factory: str, config: ModuleConfig, rules: Literal[1, 2]
) -> ModuleArchitecture:
    """Return the architecture as that factory makes it, observed under those rules."""
    from hiddenprobe.networks.families.module.observed_layers import describe

    description = describe(
        factory, architecture.arguments, architecture.input_shape, config.layers, rules, config.vocabulary
    )
    return description.architecture.model_copy(update={"encodings": architecture.encodings})


FAMILY = ModuleFamily()
