"""Fits and sweeps, forwarded to MLflow."""
