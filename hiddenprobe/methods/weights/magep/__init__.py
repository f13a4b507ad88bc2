"""MAGEP-NFN, on products of the weights."""
