"""HiddenProbe's form for transformer zoos."""
