"""What was found when a user's networks were read, without their weights. It depends on no label."""

import base64
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from hiddenprobe.core.errors import NotFinite, check_version
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.read import Rejected
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import get_family, parse_architecture, parse_config
from hiddenprobe.zoo.sketches import sketch_of

FORMAT_VERSION = 2  # which added the sketch


class NetworkFacts(NamedTuple):
    name: str
    architecture: Architecture
    config: ArchitectureConfig  # what it was read with, including what its own file stated
    digest: str  # of its weights
    largest_weight: float
    warnings: tuple[str, ...]
    sketch: bytes  # of its weights, as float32 numbers


class Unusable(NamedTuple):
    name: str
    reason: str  # one of a few fixed phrases
    detail: str
    message: str  # a sentence with all three
    skip_reason: str | None  # as in `Rejected`
    has_diverged: bool


@dataclass(eq=False)
class Inventory:
    networks: list[NetworkFacts] = field(default_factory=list)
    unusable: list[Unusable] = field(default_factory=list)

    @classmethod
    def of(cls, results: Iterable[LoadedNetwork | Rejected]) -> Self:
        inventory = cls()
        for result in results:
            inventory.add(result)
        return inventory

    def add(self, result: LoadedNetwork | Rejected) -> None:
        if isinstance(result, Rejected):
            reason = getattr(result.error, "reason", "wrong settings")
            detail = getattr(result.error, "detail", str(result.error))
            has_diverged = isinstance(result.error, NotFinite)
            self.unusable.append(
                Unusable(result.name, reason, detail, result.message, result.skip_reason, has_diverged)
            )
            return
        name, architecture, weights = result.name, result.architecture, result.weights
        config = result.config or get_family(architecture.family).config_of(architecture)
        digest = result.reference.digest if result.reference else hashlib.sha256(weights.data).hexdigest()
        largest = float(np.abs(weights).max(initial=0))
        sketch = sketch_of(result).tobytes()
        self.networks.append(
            NetworkFacts(name, architecture, config, digest[:16], largest, result.warnings, sketch)
        )

    def extend(self, other: "Inventory") -> None:
        self.networks += other.networks
        self.unusable += other.unusable

    def to_json(self) -> dict[str, Any]:
        """Return plain data. Networks refer by index to their architecture and config, which many share."""
        architectures: dict[str, int] = {}
        configs: dict[str, int] = {}
        rows = [
            [
                name,
                architectures.setdefault(architecture.model_dump_json(), len(architectures)),
                configs.setdefault(config.model_dump_json(), len(configs)),
                *others,
                base64.b64encode(sketch).decode(),
            ]
            for name, architecture, config, *others, sketch in self.networks
        ]
        return {
            "format_version": FORMAT_VERSION,
            "architectures": list(architectures),
            "configs": list(configs),
            "networks": rows,
            "unusable": self.unusable,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        check_version("the list of checkpoints", stored.get("format_version"), FORMAT_VERSION)
        architectures = list(map(parse_architecture, stored["architectures"]))
        configs = [parse_config(json.loads(text)) for text in stored["configs"]]
        networks = []
        for name, architecture, config, digest, largest, warnings, *sketch in stored["networks"]:
            facts = architectures[architecture], configs[config], digest, largest, tuple(warnings)
            networks.append(NetworkFacts(name, *facts, base64.b64decode("".join(sketch))))
        return cls(networks, [Unusable(*row) for row in stored["unusable"]])
