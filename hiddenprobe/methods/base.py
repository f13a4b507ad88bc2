"""The interface between a method and the code that trains, saves and runs it.

B counts the networks of a batch. A readout also uses the letters of `Trace`.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from hiddenprobe.methods.layers import run_head
from hiddenprobe.methods.settings import MethodSettings
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.zoo.info import ZooInfo


class WithPicture(NamedTuple):
    """Networks or their cached trace, and their `Model.fixed_picture`."""

    batch: Any
    picture: Tensor


# Networks, their cached trace, their `Model.fixed_features`, or either of the first two with a picture.
Batch = NetworkBatch | Trace | Tensor | WithPicture
# One split's (n, features) fixed features and its (n,) labels.
LabelledFeatures = tuple[Tensor, np.ndarray]


@dataclass(frozen=True)
class Shapes:
    """The sizes of the traces that a readout will be given.

    Attributes:
        zoo: What is known of the zoo as a whole.
        routes: The shape of the probes on each route. Its first axis counts probes.
        probes: The number of probes on all routes, the second axis of `Trace.output`.
        outputs: The number of a network's outputs, the last axis of `Trace.output`.
        responses: The number of a unit's responses, the third axis of `Trace.hidden`.
        numbers: How many numbers make one response, the last axis of `Trace.hidden`.
        layers: The hidden layers that are kept of the zoo's deepest network.
    """

    zoo: ZooInfo
    routes: dict[str, Shape]
    probes: int
    outputs: int
    responses: int
    numbers: int
    layers: tuple[int, ...]

    @property
    def targets(self) -> int:
        """The number of outputs that the readout gives for each network: one, or one for each class."""
        return self.zoo.targets


class ParameterGroup(NamedTuple):
    """Parameters that share their optimiser settings. The schedule runs from `lr` down to `min_lr`."""

    parameters: list[nn.Parameter]
    lr: float
    min_lr: float
    weight_decay: float = 0.0
    amsgrad: bool = False


class Model(nn.Module):
    """A method's model, which maps a batch to (B, zoo.targets) raw outputs.

    A subclass implements `forward_features` and has a `head`; the other methods have defaults. A model that
    reads weights is built as `Model(settings, zoo)`. A readout is built as `Model(settings, shapes)`, and
    is run by a `ProbingModel`, which uses only its forward pass and its parameter groups.
    """

    head: nn.Module  # a linear layer, or a Sequential that ends in one
    # If false, a fit calls `fit` once and takes no steps.
    trains_by_gradient: ClassVar[bool] = True
    # If false, networks are scored one at a time, because their embeddings may differ in width.
    batches_embeddings: ClassVar[bool] = True
    # The fraction of a fit's steps, at its start, that minimise `pretraining_loss`.
    pretraining_fraction: float = 0.0
    # Whether it reads a picture that no training changes, which a fit then draws only once.
    has_fixed_picture: bool = False

    # The forward pass

    def forward(self, batch: Any, /) -> Tensor:
        return self.forward_head(self.forward_features(batch))

    def forward_features(self, batch: Any, /) -> Any:
        """Return what `forward_head` takes, which is usually (B, width).

        Args:
            batch: Networks, or what `to_input` or `fixed_features` makes of them.
        """
        raise NotImplementedError(f"{type(self).__name__} must define 'forward_features'.")

    def forward_head(self, features: Any, /, pre_logits: bool = False) -> Tensor:
        """Return the (B, zoo.targets) raw outputs.

        Args:
            features: What `forward_features` returned.
            pre_logits: Return the networks' embeddings instead: the input of the last linear layer.
        """
        return run_head(self.head, features, pre_logits)

    # Inputs

    def check_compatible(self, architecture: Architecture) -> None:
        """Raise InputError if the model was built too small for a network. The message is a clause.

        Args:
            architecture: That of a network which the zoo's family and the method's settings accept.
        """

    def to_input(self, batch: Batch) -> Batch:
        """Return the batch in the form that the model reads, which is what the range detector measures.

        Args:
            batch: Networks, or their cached trace.
        """
        return batch

    def bank(self) -> Bank:
        """Return the probes as they are now, by route. It is empty for a model without any."""
        return {}

    def fixed_features_key(self) -> Hashable | None:
        """Return all that `fixed_features` depends on besides the networks, or None if there are none.

        Models with equal keys share one copy of the features, whatever their class, settings and seed.
        """
        return None

    def fixed_features(self, networks: NetworkBatch) -> Tensor:
        """Return (B, features) that no training changes. A fit computes them once, and batches them.

        Args:
            networks: A batch of the zoo's networks.
        """
        raise NotImplementedError(f"{type(self).__name__} must define 'fixed_features'.")

    def fixed_picture(self, batch: Any, /) -> Tensor:
        """Return the networks' redrawn pictures, for a model that `has_fixed_picture`.

        Args:
            batch: Networks, or their cached trace.
        """
        raise NotImplementedError(f"{type(self).__name__} must define 'fixed_picture'.")

    # Training

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Measure the scale of the model's inputs, before any training.

        Args:
            batches: A sample of the train split, which is loaded only as it is iterated.
        """

    def parameter_groups(self, settings: MethodSettings) -> list[ParameterGroup]:
        """Return each parameter in one group. A curve shows the first group's learning rate.

        A fit's state file numbers the groups and their parameters, so a released order must stay.

        Args:
            settings: The method's settings.
        """
        parameters = list(self.parameters())
        return [
            ParameterGroup(parameters, settings.lr, settings.min_lr, settings.weight_decay, settings.amsgrad)
        ]

    def parameter_count(self) -> int:
        """Return the size that reports give, and that `match` compares."""
        return sum(parameter.numel() for parameter in self.parameters())

    def pretraining_loss(self, networks: NetworkBatch) -> Tensor:
        """Return a mean loss that needs no labels, for a model with a `pretraining_fraction`.

        Args:
            networks: A batch of the train split.
        """
        raise NotImplementedError(f"{type(self).__name__} must define 'pretraining_loss'.")

    def fit(self, train: LabelledFeatures, val: LabelledFeatures, seed: int) -> None:
        """Train a model that takes no gradient steps.

        Args:
            train: The train split. Its labels have been through the task's `label_scaling`.
            val: The same of the validation split, which may be empty.
            seed: The seed of whatever is random.
        """
        raise NotImplementedError(f"{type(self).__name__} must define 'fit'.")
