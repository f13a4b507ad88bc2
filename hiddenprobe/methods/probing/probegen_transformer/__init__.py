"""ProbeGen's form for transformer zoos."""
