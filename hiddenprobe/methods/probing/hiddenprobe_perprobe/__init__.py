"""HiddenProbe's per-probe form for INRs."""
