"""Tell a file that merely lies in a folder of checkpoints from a network that cannot be used."""

from pathlib import Path

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.io.contents import NoNetwork, TrainingState
from hiddenprobe.io.folders import SHARED_SUFFIXES, TRAINING_FILES, is_training_file
from hiddenprobe.io.kinds import kind_of, read_head
from hiddenprobe.io.saved_objects import SavedObject, has_layer_names
from hiddenprobe.io.search import find_state_dict
from hiddenprobe.io.states import MAX_MEMBER_MB, open_checkpoint

NO_NETWORK = "files skipped, since no network was found in them"


def reason_to_skip(file: Path) -> str | None:
    """Return why a file that could not be loaded is only skipped, or None if its failure is an error.

    It is skipped if it holds no network, and its name never promised one.
    """
    is_training = is_training_file(file)
    excuse = TRAINING_FILES if is_training else NO_NETWORK
    is_doubtful = is_training or file.name.lower().endswith(SHARED_SUFFIXES)
    try:
        saved = open_checkpoint(file, MAX_MEMBER_MB * 2**20)
        if not isinstance(saved, SavedObject):
            return None
        taken, _ = find_state_dict(saved, (), saved.root)
    except TrainingState:
        return TRAINING_FILES
    except Unreadable as error:
        if is_training:
            return excuse
        holds_none = isinstance(error, NoNetwork) or (
            error.reason == "too large" and not _begins_as_network(file)
        )
        if not (is_doubtful and holds_none):
            return None
        return excuse if error.reason in ("wrong tensors", "other format") else f"{excuse} ({error.reason})"
    return excuse if is_doubtful and not has_layer_names(taken.tensors) else None


def _begins_as_network(file: Path) -> bool:
    head = read_head(file)
    try:
        return kind_of(file, head) in ("safetensors", "legacy", "onnx") or b"/data.pkl" in head
    except NoNetwork:
        return False
