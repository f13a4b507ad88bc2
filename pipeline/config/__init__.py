"""Experiment files, read and checked."""
