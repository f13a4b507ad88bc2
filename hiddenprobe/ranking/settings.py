"""What a ranking needs of a trace. It is apart from the rest, so that planning imports no PyTorch."""

from hiddenprobe.networks.capture import Capture


def capture_for(has_real_inputs: bool) -> Capture:
    """Hidden responses help only where the probes are random."""
    return Capture(layers=() if has_real_inputs else None, dtype="float32", predictions=True)
