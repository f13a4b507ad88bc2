"""What a reader finds in one checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hiddenprobe.networks.state_dicts import StateDict


class CheckpointContents(NamedTuple):
    state_dict: StateDict
    # The architecture settings that the file itself states, as ONNX and Keras files do.
    settings: Mapping[str, Any] = {}
    # What the user must be told of how it was read. Each is a clause that many files may share.
    remarks: tuple[str, ...] = ()
