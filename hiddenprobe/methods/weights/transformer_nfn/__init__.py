"""Transformer-NFN, for transformer zoos."""
