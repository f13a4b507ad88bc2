"""ProbeX and MVProbe, which probe one weight matrix."""
