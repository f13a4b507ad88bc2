"""The interface between a method and the code that trains, saves and runs it.

B counts the networks of a batch. A readout also uses the letters of `Trace`.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from hiddenprobe.core.errors import RunError
from hiddenprobe.methods.layers import run_head
from hiddenprobe.methods.settings import Defaults, MethodSettings
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.tasks.task import LossOptions, Task
from hiddenprobe.zoo.info import ZooInfo


class Precomputed(NamedTuple):
    """Networks or their cached trace, with what `Model.precompute` made of them."""

    batch: Any
    values: Tensor


# Networks, their cached trace, their `Model.fixed_features`, or either of the first two with more.
Batch = NetworkBatch | Trace | Tensor | Precomputed


class Examples(Protocol):
    """One split of a zoo, as a model sees it when it does a part of the fit itself."""

    def __len__(self) -> int: ...

    @property
    def labels(self) -> np.ndarray: ...

    @property
    def groups(self) -> np.ndarray:
        """(n,): a number that the networks of one group share."""

    def sample_rows(self, max_rows: int) -> np.ndarray:
        """Return random rows in order, the same ones every time."""

    def sample(self, max_rows: int, batch_size: int) -> Iterator[Batch]:
        """Yield batches of `sample_rows`."""


class Objective(NamedTuple):
    """What a fit minimises. A model's raw outputs predict (label - label_mean) / label_scale."""

    task: Task
    options: LossOptions
    label_mean: Tensor
    label_scale: Tensor

    def scaled(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.label_mean.double().cpu().numpy()) / self.label_scale.double().cpu().numpy()

    def decode(self, raw: Tensor) -> np.ndarray:
        """Return numbers in the label's units, or probabilities."""
        return self.task.decode(raw, self.label_mean, self.label_scale, self.options).cpu().numpy()


class HeldOut(NamedTuple):
    """Rows of the train split, and the raw outputs that a fit without each one's group gives it."""

    rows: np.ndarray
    raw: Tensor


class Overflow(RunError):
    """A model met numbers that are not finite. The trainer then looks for the networks to blame."""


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
    is run by a `ProbingModel`, which uses only its forward pass and its parameter groups. A subclass of
    that is built as `Model(settings, zoo, bank)`.
    """

    head: nn.Module  # a linear layer, or a Sequential that ends in one
    # If false, a fit calls `fit` once and takes no steps.
    trains_by_gradient: bool = True
    # If false, networks are scored one at a time, because their embeddings may differ in width.
    batches_embeddings: ClassVar[bool] = True
    # The fraction of a fit's steps, at its start, that minimise `pretraining_loss`.
    pretraining_fraction: float = 0.0
    # Whether it has a `precompute`.
    precomputes: bool = False
    # A `fit` that has no validation split may set this. The model is then calibrated and scored on it.
    held_out: HeldOut | None = None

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

    def is_familiar(self, batch: Any, /) -> Tensor | None:
        """Return (B,): whether each network is like those that it was fitted on. None if it cannot tell.

        Args:
            batch: What `to_input` returned.
        """
        return None

    def bank(self) -> Bank:
        """Return the probes as they are now, by route. It is empty for a model without any."""
        return {}

    def start_from(self, bank: Bank) -> None:
        """Make these the first values of the probes that the model learns.

        Args:
            bank: Probes of the model's own shapes.
        """
        raise NotImplementedError(f"{type(self).__name__} learns no probes.")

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

    def precompute(self, batch: Any, /) -> Tensor:
        """Return (B, ...) that no training changes, and that the model reads beside the batch itself.

        A fit computes it once if it has the memory, and then gives the model `Precomputed` batches.

        Args:
            batch: Networks, or their cached trace.
        """
        raise NotImplementedError(f"{type(self).__name__} must define 'precompute'.")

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

    def fit(self, train: Examples, val: Examples, objective: Objective, seed: int) -> None:
        """Train a model that takes no gradient steps.

        Args:
            train: The train split. Its batches are the model's `fixed_features`, if it has any.
            val: The validation split, which may be empty.
            objective: The task, and how its labels are scaled.
            seed: The seed of whatever is random.
        """
        raise NotImplementedError(f"{type(self).__name__} must define 'fit'.")

    def finalize(self, train: Examples, val: Examples, objective: Objective) -> Defaults:
        """Make any last choice, once training has ended. The fit is calibrated and scored after this.

        Args:
            train: The train split.
            val: The validation split, which may be empty.
            objective: The task, and how its labels are scaled.

        Returns:
            The settings that must change, so that they build the model as it now is.
        """
        return {}
