"""What a model must know about a zoo before it sees any network."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hiddenprobe.errors import InputError
from hiddenprobe.networks.architectures import Architecture, Shape, parse_architecture
from hiddenprobe.settings import Settings
from hiddenprobe.zoo.folder.blueprint import Blueprint, in_common
from hiddenprobe.zoo.traits import Traits, envelope


def signature(architecture: Architecture) -> str:
    """What all the networks of a zoo must share, in words."""
    return f"inputs of shape {list(architecture.input_shape)} and {architecture.outputs} outputs"


def check_alike(networks: Sequence[tuple[str, str]]) -> None:
    """Given each network's name and signature, name one that differs from most."""
    usual = Counter(shapes for _, shapes in networks).most_common(1)
    for name, shapes in networks:
        if shapes != usual[0][0]:
            raise InputError(
                f"{name} has {shapes}, where most have {usual[0][0]}. All must take the same probes."
            )


class ZooInfo(Settings):
    # The architecture with the most tensors. All share its family, input shape and outputs.
    largest: dict[str, Any]
    max_depth: int
    traits: Traits
    # The smallest tensor shapes that hold every network's.
    envelope: tuple[Shape, ...]
    # Class names by index, or None when the label is a number.
    classes: tuple[str, ...] | None = None
    # How to read a further checkpoint: the architecture settings that all networks share, the names of
    # those that they do not, and the zoo's forward pass.
    shared: dict[str, Any]
    varying: tuple[str, ...]
    forward: str

    @classmethod
    def of(
        cls,
        architectures: Collection[Architecture],
        classes: tuple[str, ...] | None,
        blueprints: Collection[Blueprint] = (),
        forward: str = "trained",
    ) -> ZooInfo:
        kinds = sorted({(each.family, each.input_shape, each.outputs) for each in architectures})
        if len(kinds) != 1:
            raise InputError(f"a zoo needs one (family, input shape, outputs), but this one has {kinds[:4]}.")
        largest = max(
            architectures, key=lambda each: (len(each.tensors()), each.size, each.model_dump_json())
        )
        shared, varying = in_common(blueprints or [Blueprint.of(each) for each in architectures])
        return cls(
            shared=shared,
            varying=tuple(varying),
            forward=forward,
            largest=largest.model_dump(mode="json"),
            max_depth=max(len(each.widths) for each in architectures),
            traits=Traits.of(architectures),
            envelope=envelope(largest, architectures),
            classes=classes,
        )

    @property
    def architecture(self) -> Architecture:
        return parse_architecture(json.dumps(self.largest))

    @property
    def targets(self) -> int:
        """Numbers in one prediction."""
        return len(self.classes) if self.classes else 1

    def admit(self, architecture: Architecture, name: str) -> None:
        """Refuse a network that this zoo's probes or readouts do not fit."""
        own = self.architecture
        for what in ("family", "input_shape", "outputs"):
            # A CNN runs probes of any size, so only its channels matter.
            axes = slice(1) if what == "input_shape" and own.family == "cnn" else slice(None)
            theirs, ours = (np.atleast_1d(getattr(each, what))[axes].tolist() for each in (architecture, own))
            if theirs != ours:
                raise InputError(
                    f"{name} has {what} {getattr(architecture, what)}, but the predictor was trained on "
                    f"networks with {getattr(own, what)}."
                )
