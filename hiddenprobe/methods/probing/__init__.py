"""Methods that run probes through a network and read its responses."""
