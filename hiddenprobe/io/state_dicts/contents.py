"""What a reader finds in one checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.networks.state_dicts import StateDict


class CheckpointContents(NamedTuple):
    state_dict: StateDict
    # The architecture settings that the file itself states, as ONNX and Keras files do.
    settings: Mapping[str, Any] = {}
    # What the user must be told of how it was read. Each is a clause that many files may share.
    warnings: tuple[str, ...] = ()

    @property
    def layer_order(self) -> list[str]:
        return list(dict.fromkeys(tensor.rpartition(".")[0] for tensor in self.state_dict))


class NoNetwork(Unreadable):
    """A file in which nothing suggests a network, as opposed to a network that cannot be used."""


class TrainingState(NoNetwork):
    """A file that holds the state of an optimiser or the like, and no network."""


class DamagedFile(NoNetwork):
    """A pickle or an archive that is cut short or garbled, so that nothing says what it held."""


class LfsPointer(NoNetwork):
    """The few lines that Git LFS leaves in place of a file that it has not fetched."""
