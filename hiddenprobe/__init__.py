"""Run frozen networks on shared probes, and learn their properties from the hidden responses."""
