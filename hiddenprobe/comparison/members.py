"""One network of a comparison."""

from typing import NamedTuple

from hiddenprobe.comparison.fingerprints import Fingerprint
from hiddenprobe.comparison.origins import Origin
from hiddenprobe.comparison.signatures import Signature


class Member(NamedTuple):
    fingerprint: Fingerprint  # of no tensors, if its weights could not be read by themselves
    signature: Signature  # of no layers, if it did not run or has diverged
    origin: Origin
    has_run: bool

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def has_responses(self) -> bool:
        return bool(self.signature.layers)

    @property
    def has_diverged(self) -> bool:
        return not self.has_responses if self.has_run else not self.fingerprint.is_finite

    @property
    def witnesses(self) -> str:
        if not self.has_run:
            return "weights"
        return "weights and responses" if self.fingerprint.tensors else "responses"
