"""Tell a file that merely lies in a folder of checkpoints from a network that cannot be used."""

from pathlib import Path

from hiddenprobe.core.errors import TooLarge, Unreadable
from hiddenprobe.io.folders.search import SHARED_SUFFIXES, TRAINING_FILES, is_training_file
from hiddenprobe.io.formats.detection import LFS_POINTER, kind_of, read_head
from hiddenprobe.io.formats.opening import MAX_MEMBER_MB, open_checkpoint
from hiddenprobe.io.state_dicts.contents import DamagedFile, LfsPointer, NoNetwork, TrainingState
from hiddenprobe.io.state_dicts.saved_objects import SavedObject, has_layer_names, has_matrix
from hiddenprobe.io.state_dicts.search import find_state_dict

NO_NETWORK = "files skipped, since no network was found in them"


def reason_to_skip(file: Path) -> str | None:
    """Return why a file that could not be loaded is only skipped, or None if its failure is an error.

    An optimiser's state is skipped, and so is a `.pkl` of statistics or a `.zip` of images. A `.pt` or an
    `.onnx` that holds no network is an error, since such an ending means a network.
    """
    if not file.is_file():
        return None
    try:
        saved = open_checkpoint(file, MAX_MEMBER_MB * 2**20)
        if not isinstance(saved, SavedObject):
            return None
        tensors = find_state_dict(saved, (), saved.root)[0].tensors
        if has_layer_names(tensors) and has_matrix(tensors):
            return None
        reason: str | None = NO_NETWORK
    except TrainingState:
        return TRAINING_FILES
    except Unreadable as error:
        reason = _reason_for(file, error)
    if is_training_file(file):
        return TRAINING_FILES
    return reason if file.name.lower().endswith(SHARED_SUFFIXES) else None


def _reason_for(file: Path, error: Unreadable) -> str | None:
    if isinstance(error, TooLarge):
        return (
            None
            if _begins_as_network(file)
            else "files skipped, since they are too large to search for a network"
        )
    if not isinstance(error, NoNetwork):
        return None
    if isinstance(error, LfsPointer):
        return f"files skipped, since each is {LFS_POINTER}"
    return f"damaged {NO_NETWORK}" if isinstance(error, DamagedFile) else NO_NETWORK


def _begins_as_network(file: Path) -> bool:
    head = read_head(file)
    try:
        return kind_of(file, head) in ("safetensors", "legacy", "onnx") or b"/data.pkl" in head
    except NoNetwork:
        return False
