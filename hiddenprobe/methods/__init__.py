"""HiddenProbe's readouts and the baselines, one to a file, behind the interface in `base`."""
