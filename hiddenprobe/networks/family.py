"""The interface between a kind of network and the rest of the project.

Planning imports every family, and must not wait for PyTorch. So a family imports it inside its methods.
"""

from __future__ import annotations

import os
import pathlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import parse
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.state_dicts import StateDict

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from hiddenprobe.networks.batch import NetworkBatch
    from hiddenprobe.networks.resident import ResidentBatch

A = TypeVar("A", bound=Architecture)
C = TypeVar("C", bound=ArchitectureConfig)

# A bank of probes, by the route on which they enter a network. Each tensor's first axis counts probes.
Routes = Mapping[str, "Tensor"]
Bank = dict[str, np.ndarray]
# Which of a family's implementations runs. Both give the same numbers on any device.
Path = Literal["cpu", "gpu"]
IMAGE_SHARE = 0.25


class ProbeRoute(NamedTuple):
    """The shape and type of the probes that enter a network at one point."""

    shape: Shape  # the first axis counts probes
    # Inputs lie in the config's `input_range`. States bypass an embedding, and are unbounded.
    kind: Literal["inputs", "states", "integers"] = "inputs"
    patch: int | None = None  # the side of the patches that the network cuts an image into
    scale: float = 1  # the usual size of a state, or the number that integers lie below
    is_learnable: bool = True  # whether gradients can reach them


class OpenedFolder(NamedTuple):
    architecture: Architecture
    reference: Reference
    warnings: tuple[str, ...]  # as in `CheckpointContents`


class PaddedLayer(NamedTuple):
    """A layer whose weight and bias may be padded with zeros, to share a shape with others."""

    position: tuple[int, int]  # only layers at the same position share a shape
    shape: Shape  # of its weight
    applications: int  # how often one input applies that weight


class TensorSections(NamedTuple):
    """Indices into `architecture.tensors()`, by the part of the network that they belong to."""

    blocks: list[int]
    head: list[int]
    embedding: list[int]  # may be empty


class Family(Generic[A, C]):
    """A kind of network. A subclass implements `load` and `forward`; the other methods have defaults."""

    name: str
    architecture_class: type[A]
    config_class: type[C]
    # Why a folder of the user's checkpoints cannot be of this family, if it cannot.
    no_folder_reason: str | None = None
    # Whether `forward_resident` runs kernels of its own, which need a GPU and also speed up `trace`.
    has_gpu_kernels = False
    # What a message calls a checkpoint, if that is no single file.
    folder_noun: str | None = None
    # Whether weights stay in their files, from which `read_tensors` computes each tensor when it is wanted.
    has_lazy_weights = False
    # The optional packages that it needs.
    requirements: tuple[str, ...] = ()
    # Raise it whenever the same files would be described, or would respond, in another way.
    version = 1

    # Finding checkpoints

    def checkpoints_among(
        self, weight_files: list[pathlib.Path], other_files: list[pathlib.Path]
    ) -> list[pathlib.Path]:
        """Return the checkpoints that the files of a folder make up. By default, those that hold weights."""
        return weight_files

    def checkpoint_at(self, path: pathlib.Path) -> pathlib.Path | None:
        """Return the checkpoint that a user means by this path, or None if there is none."""
        return path if os.path.isfile(path) else None

    def further_files(self, checkpoint: pathlib.Path, config: C) -> list[pathlib.Path]:
        """Return the files outside a checkpoint that it is read with, such as those of its base."""
        return []

    def can_download(self, name: str) -> bool:
        """Return whether a name that is no path here may be that of a model on a hub."""
        return False

    # Loading

    def check_installed(self) -> None:
        """Raise InputError if the family needs an optional library that is not installed."""

    def load(self, state_dict: StateDict, config: C) -> tuple[A, list[np.ndarray]]:
        """Return a checkpoint's architecture, and its tensors in the order of `architecture.tensors()`.

        Args:
            state_dict: The checkpoint's tensors, as arrays.
            config: What the user said of it. No required key is missing.

        Raises:
            Unreadable: If a tensor is absent, or is no part of such a network.
        """
        raise NotImplementedError(f"the family {self.name} must define 'load'.")

    def open_folder(self, name: str, config: C) -> OpenedFolder | None:
        """Check and describe the checkpoint that has this path or hub name, or raise Unreadable.

        None, the default, leaves it to the readers of state dicts and to `load`. A family that opens its own
        checkpoints has lazy weights, and implements `read_tensors` and `forward_batch`.
        """
        return None

    def read_tensors(self, architecture: A, reference: Reference, device: torch.device) -> Sequence[Tensor]:
        """Return what methods that read weights are given of a folder, in the order of `tensors()`."""
        raise NotImplementedError(f"the family {self.name} must define 'read_tensors'.")

    def own_tensors(self, architecture: A, reference: Reference) -> Iterator[tuple[int, Tensor]]:
        """Yield, with its index, each tensor of a folder that sets it apart from its base."""
        import torch

        tensors = self.read_tensors(architecture, reference, torch.device("cpu"))
        return ((slot, tensors[slot]) for slot in architecture.changed_tensors)

    def state_dict(self, architecture: A, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return a copy of one network's stored `tensors` by name, in the form that a model holds them."""
        return {name: tensor.clone() for name, tensor in zip(architecture.tensors(), tensors, strict=True)}

    def config_of(self, architecture: A) -> C:
        """Return the config under which `load` gives `architecture` from that network's own tensors."""
        fields = architecture.model_dump(mode="json", include=set(self.config_class.model_fields))
        return parse(self.config_class, fields)

    # The forward pass

    def forward(
        self, architecture: A, tensors: Sequence[Tensor], routes: Routes, capture: Capture
    ) -> tuple[Tensor, Tensor]:
        """Run networks of one architecture on every probe, passing gradients to the probes.

        Args:
            architecture: What the networks share.
            tensors: Their weights in the order of `architecture.tensors()`, each stacked on a first axis B.
            routes: The probes.
            capture: Which hidden responses to keep.

        Returns:
            The outputs (B, N, C) and the hidden responses (B, U, R, F), in the letters of `Trace`.
        """
        raise NotImplementedError(f"the family {self.name} must define 'forward' or 'forward_batch'.")

    def forward_batch(
        self, networks: NetworkBatch, routes: Routes, capture: Capture, path: Path
    ) -> tuple[Tensor, Tensor]:
        """Run a batch of mixed architectures. The default calls `forward` once for each of them."""
        from hiddenprobe.networks.trace import merge

        groups: Iterable[tuple[list[int], Any, Sequence[Tensor]]] = networks.by_architecture()
        return merge([(rows, *self.forward(each, stack, routes, capture)) for rows, each, stack in groups])

    def forward_blank(self, architecture: A, routes: Routes, capture: Capture) -> tuple[Tensor, Tensor]:
        """Return an output and responses with the N, C, R and F of a real network's, on the CPU."""
        from hiddenprobe.networks.batch import NetworkBatch

        return self.forward_batch(NetworkBatch.blank(architecture), routes, capture, "cpu")

    def activations_per_probe(self, architecture: A, shape: Shape) -> int:
        """Return about how many numbers a network computes from one probe of this shape.

        A family that says so has one route and one response for each probe, and is run in chunks if large.
        """
        return 0

    def run_together(self, architecture: A) -> int:
        """Return the fewest networks that a batch should hold, however large they are."""
        return 1

    def forward_resident(
        self, networks: ResidentBatch, routes: Routes, capture: Capture
    ) -> tuple[Tensor, Tensor]:
        """Run a batch on the fast path, with the same operations at the same shapes whatever it holds.

        The default calls `forward` once for each of the zoo's architectures, if they are few.
        """
        return networks.run_each_architecture(
            lambda architecture, tensors: self.forward(architecture, tensors, routes, capture)
        )

    def examples(self) -> Sequence[A]:
        """Return a few small architectures that could share a zoo, for `hiddenprobe doctor` to try."""
        return ()

    def as_probegen_runs_it(self, architecture: A) -> A:
        """Return the function that ProbeGen's code makes of the same weights, for `forward: probegen`."""
        return architecture

    def rehearse(self, networks: NetworkBatch, config: C, capture: Capture, learns_probes: bool) -> list[str]:
        """Try a network before any fit. Return warnings, or raise InputError if it cannot run its probes."""
        return []

    # Probes

    def probe_routes(
        self, architecture: A, count: int, image_share: float = IMAGE_SHARE, image_size: int | None = None
    ) -> dict[str, ProbeRoute]:
        """Return where `count` probes enter the network, and their shapes.

        Args:
            architecture: Any of the zoo's.
            count: The number of probes on all routes together.
            image_share: The fraction that are images, for a network that also takes token states.
            image_size: The side of the images, for a network that takes any size.
        """
        return {"input": ProbeRoute((count, *architecture.input_shape))}

    def route_for(self, architecture: A, shape: Shape) -> str | None:
        """Return the route that takes a user's probe of this `shape`, or None if none does."""
        return "input" if shape == architecture.input_shape else None

    def default_bank(
        self, architecture: A, count: int, rng: np.random.Generator, input_range: tuple[float, float]
    ) -> Bank | None:
        """Return at most `count` probes for a user who gives none, or None to draw them at random."""
        return None

    def array_bank(self, architecture: A, array: np.ndarray) -> Bank:
        """Return a user's finite numbers as a bank. This and the next two may raise InputError."""
        route = self.route_for(architecture, array.shape[1:])
        if route is None:
            expected = ", ".join(map(str, architecture.input_shape))
            raise InputError(f"it has shape {array.shape}, but these networks take (N, {expected}).")
        return {route: array.astype(np.float32)}

    def text_bank(self, architecture: A, texts: Sequence[str] | None) -> Bank:
        """Return a bank of these texts, or of the family's own."""
        raise InputError(f"the family {self.name} has no tokenizer, and so takes no texts. Give an array.")

    def image_bank(self, architecture: A, files: Sequence[pathlib.Path]) -> Bank:
        """Return a bank of these image files."""
        raise InputError(f"the family {self.name} has no image processor. Give the pixels as a .npy file.")

    def check_probes(self, architecture: A, reference: Reference | None, bank: Bank) -> list[str]:
        """Return warnings about one network on this bank, or raise InputError if it cannot read it."""
        return []

    def as_learnable(self, networks: NetworkBatch, bank: Bank) -> Bank:
        """Return a user's bank on the routes of `probe_routes`, for a joint method to start from."""
        return bank

    # Padding

    def padded_layers(self, architecture: A) -> Iterable[PaddedLayer]:
        """Return every layer, if `forward_batch` gains from common shapes. By default nothing is padded."""
        return ()

    def tensor_positions(self, architecture: A, count: int) -> Sequence[int] | None:
        """Return where each tensor lies among the `count` of the zoo's deepest network.

        None says that the tensors of networks with different shapes cannot be matched up.
        """
        return None

    # Methods that read weights

    def tensor_sections(self, architecture: A) -> TensorSections | None:
        """Return the sections that such a method reads through separate branches. It skips other tensors.

        None says that it reads all the tensors alike.
        """
        return None

    # Compatibility

    def representative(self, largest: A, architectures: Collection[A]) -> A:
        """Return the architecture that stands for a zoo, or raise InputError if these cannot share one."""
        return largest

    def with_folders(self, architecture: A, config: C, rename: Callable[[str], str]) -> tuple[A, C]:
        """Return the two with `rename` applied to each further model that they name, such as a base."""
        return architecture, config

    def without_base(self, config: C) -> C | None:
        """Return a config for networks' own responses, if this one may give differences from a base."""
        return None

    def zoo_kinds(self, uniform: bool, axes: int | None) -> list[str]:
        """Return the narrower kinds, such as "inr", that a method may have defaults for.

        Args:
            uniform: Whether all the zoo's networks have the same tensor shapes.
            axes: The numbers in their input, if that may be a point at which they can be redrawn.
        """
        return []

    def takes_same_probes(self, architecture: A, other: A) -> bool:
        """Return whether probes that were made for `other` run on `architecture`."""
        return architecture.input_shape == other.input_shape

    def check_compatible(self, architecture: Architecture, trained_on: A, name: str) -> None:
        """Raise InputError, naming the network `name`, unless a predictor of `trained_on` can read it."""
        if not isinstance(architecture, self.architecture_class):
            differs = "family"
        elif not self.takes_same_probes(architecture, trained_on):
            differs = "input_shape"
        elif architecture.outputs != trained_on.outputs:
            differs = "outputs"
        else:
            return
        raise InputError(
            f"{name} has {differs} {getattr(architecture, differs)}, but the predictor was trained on "
            f"networks with {getattr(trained_on, differs)}."
        )

    # A user's own code. A stored architecture may name some, but only a name that the caller gives is run.

    def code_check(self, architecture: A) -> Any:
        """Return JSON to save with a predictor, by which `with_trusted_code` tells that the code changed."""
        return None

    def with_trusted_code(
        self, architecture: A, config: C, factory: str | None, saved_check: Any
    ) -> tuple[A, C]:
        """Return a saved predictor's architecture and config, with the caller's code in place of theirs.

        Args:
            architecture: The zoo's largest, as it was saved.
            config: The settings that the zoo's networks shared.
            factory: The import path that the caller gave, if any.
            saved_check: What `code_check` returned, or None for a predictor that stored none.
        """
        return architecture, config

    def as_configured(self, architecture: A, config: C, trained_on: A, name: str) -> A:
        """Return the network `name` as `config`'s code runs it, for a predictor of `trained_on`."""
        return architecture
