"""Monomial-NFN, which respects a neuron's scale or sign."""
