"""What a model must know about a zoo before it sees any network."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.networks import model_folders
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.config import ArchitectureConfig, in_common
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.registry import get_family, parse_architecture, parse_config
from hiddenprobe.tasks.registry import stored_task, task_fields
from hiddenprobe.tasks.task import ClassType, Task
from hiddenprobe.zoo.properties import ZooProperties, envelope


class ZooInfo(Settings):
    """A zoo's shapes and task. Manifests and predictors store it, so its field names never change."""

    # The architecture with the most tensors. All share its family, input shape and outputs.
    largest: dict[str, Any]
    max_depth: int
    traits: ZooProperties
    # The smallest tensor shapes that hold every network's.
    envelope: tuple[Shape, ...]
    # Class names by index, or None when the label is a number.
    classes: tuple[str, ...] | None = None
    task_name: str | None = None
    target_names: tuple[str, ...] | None = None  # only if there are several
    class_type: ClassType = "text"
    label_range: tuple[float, float] | None = None  # that a label can take, if the zoo states one
    # How to read a further checkpoint: the architecture settings that all networks share, the names of
    # those that they do not, and the zoo's forward pass.
    shared: dict[str, Any]
    varying: tuple[str, ...]
    forward: str

    @classmethod
    def of(
        cls,
        architectures: Collection[Architecture],
        task: Task,
        configs: Collection[ArchitectureConfig] = (),
        forward: str = "trained",
    ) -> ZooInfo:
        signatures = sorted({(each.family, each.input_shape, each.outputs) for each in architectures})
        if len(signatures) != 1:
            raise InputError(
                f"a zoo needs one (family, input shape, outputs), but this one has {signatures[:4]}."
            )
        largest = max(
            architectures, key=lambda each: (len(each.tensors()), each.size, each.model_dump_json())
        )
        family = get_family(largest.family)
        largest = family.representative(largest, architectures)
        shared, varying = in_common(configs or list(map(family.config_of, architectures)))
        return cls(
            shared=shared,
            varying=tuple(varying),
            forward=forward,
            largest=largest.model_dump(mode="json"),
            max_depth=max(len(architecture.widths) for architecture in architectures),
            traits=ZooProperties.of(architectures),
            envelope=envelope(largest, architectures),
            **task_fields(task),
        )

    @property
    def architecture(self) -> Architecture:
        return parse_architecture(json.dumps(self.largest))

    @property
    def task(self) -> Task:
        return stored_task(self.classes, self.task_name, self.target_names, self.class_type)

    @property
    def targets(self) -> int:
        """The number of outputs that a model has for each network."""
        return self.task.outputs

    @property
    def family(self) -> Family[Any, Any]:
        return get_family(self.largest["family"])

    @property
    def config(self) -> ArchitectureConfig:
        """The architecture settings that all the networks share."""
        return parse_config(self.shared, "the predictor's architecture")

    def without_paths(self) -> ZooInfo:
        """Return this as a predictor is saved with it, so that it can be shared."""
        return self._with_folders(model_folders.without_path)

    def with_paths(self) -> ZooInfo:
        return self._with_folders(model_folders.with_path)

    def _with_folders(self, rename: Callable[[str], str]) -> ZooInfo:
        if self.config.family != self.family.name:  # another family's settings could name code
            raise ValueError("its zoo has two families")
        return self.replacing(*self.family.with_folders(self.architecture, self.config, rename))

    def replacing(self, architecture: Architecture, config: ArchitectureConfig) -> ZooInfo:
        return self.model_copy(
            update={"largest": architecture.model_dump(mode="json"), "shared": config.given()}
        )
