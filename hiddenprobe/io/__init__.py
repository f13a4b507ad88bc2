"""Readers of untrusted files: archives, checkpoints and tables of labels. None of them runs stored code."""
