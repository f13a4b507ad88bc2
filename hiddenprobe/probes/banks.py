"""The one maker of a bank, for `fit`, `compare` and the stage `probes`."""

from numbers import Integral
from typing import Any

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.probes import fixed, given
from hiddenprobe.probes.fixed import Bank, InputRange

DEFAULT_COUNT = 128
RANDOM_TOKENS = (
    "The probes are random token ids, since no tokenizer that knows English words is saved with the "
    "checkpoints or their base. Give texts of your own, or name one in the architecture's 'tokenizer'."
)


def make_bank(
    probes: Any, architecture: Architecture, input_range: InputRange, seed: int = 0, smooth: bool = True
) -> tuple[Bank, list[str]]:
    """Return the bank, and any warnings about it.

    Args:
        probes: None or a count, for random ones. Or the user's own: an array, texts, or a path.
        architecture: That of any network which is to run them.
        input_range: Where random probes lie.
        seed: Draws them.
        smooth: Whether random images are blobs of every size, or else white noise.
    """
    if probes is not None and not isinstance(probes, Integral):
        return given.argument_bank(architecture, probes), []
    count = DEFAULT_COUNT if probes is None else int(probes)
    bank = fixed.random_bank(architecture, count, seed, input_range, smooth)
    return bank, [RANDOM_TOKENS] if "token_ids" in bank else []
