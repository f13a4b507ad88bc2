"""Probe banks. A bank is a module whose call returns its routes: named tensors of probes."""
