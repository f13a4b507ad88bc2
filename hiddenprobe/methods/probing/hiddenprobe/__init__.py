"""HiddenProbe's default readout, for every family."""
