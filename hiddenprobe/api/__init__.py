"""The functions behind the names in `hiddenprobe` itself. None of them starts Ray."""
