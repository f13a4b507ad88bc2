"""ProbeGen and vanilla probing, which read outputs alone."""
