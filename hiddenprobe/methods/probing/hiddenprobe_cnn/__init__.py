"""HiddenProbe's form for CNN zoos."""
