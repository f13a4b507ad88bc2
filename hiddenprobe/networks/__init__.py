"""Architectures, padding, and the batched frozen forward pass of each family."""
